// What a build's sandbox, and the finished template's, are made of.
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { SandboxTemplate } from '../../../crds/sandbox-template.ts';
import type { BuildSettings } from '../../../crds/settings.ts';
import { parseQuantity } from '../../platform/kube/quantity.ts';
import { RUNTIME_ENV } from '../../protocol/runtime/layout.ts';
import type { Blueprint } from '../sandbox/blueprint.ts';
import type { ClaimRequest } from '../sandbox/claim/request.ts';
import type { BuildPlan, BuildSize, TemplateBuild } from './build.ts';

/** The template that a build's sandbox is listed under. */
const SANDBOX_TEMPLATE = 'sandbar-build';
/** How long a build's sandbox may take to start: enough for a large image to be pulled. */
const START_MS = 15 * 60_000;

/** The claim for a build's sandbox, which outlives the build's time limit by a minute. */
export function buildSandboxRequest(
  build: TemplateBuild,
  { owner, base }: BuildPlan,
  settings: BuildSettings,
  checkpointId: string | undefined,
): ClaimRequest {
  // No object has this template: it only describes the sandbox to the claim.
  const template = {
    // A clone has these labels from its start, so a later attempt finds one that was never claimed.
    metadata: {
      namespace: base.namespace,
      name: SANDBOX_TEMPLATE,
      labels: { [LABEL.claimId]: build.id },
    },
    spec: blueprintOfBuild(base.blueprint, build.size),
  } as unknown as SandboxTemplate;
  const metadata = { build: build.id, template: build.name };
  return {
    id: build.id,
    via: 'e2b',
    owner: owner.id,
    ownerTeam: build.team,
    template: SANDBOX_TEMPLATE,
    clone: { template, checkpointId, restoresMemory: false },
    timeoutMs: (settings.timeoutMinutes + 1) * 60_000,
    metadata,
    envVars: {},
    labels: {},
    // A create's metadata shows as annotations too.
    annotations: metadata,
    init: true,
    secure: true,
    public: true,
    createOnNoStock: true,
    deadline: Date.now() + START_MS,
    waitReadyMs: Infinity,
    keepFailedMs: 0,
  };
}

/** The blueprint of the sandbox that the steps run in. It never sleeps, and runs no start command unasked. */
export function blueprintOfBuild(base: Blueprint, size: BuildSize): Blueprint {
  const { blueprint, labels } = resize(base, size);
  labels[LABEL.building] = 'true';
  return { ...blueprint, autoPausePolicy: undefined, probes: undefined };
}

/** The blueprint of the finished template's sandboxes. */
export function blueprintOfTemplate(
  base: Blueprint,
  size: BuildSize,
  templateId: string,
): Blueprint {
  const { blueprint, annotations, env } = resize(base, size);
  annotations[ANNOTATION.templateId] = templateId;
  env.push({ name: RUNTIME_ENV.built, value: 'true' });
  return blueprint;
}

/** Copies the base at that size, with no trace of an earlier build. Returns the parts to add to, too. */
function resize(base: Blueprint, { cpuCount, memoryMB, minFreeDiskMb }: BuildSize) {
  const blueprint = structuredClone(base);
  const { labels = {}, annotations = {} } = blueprint.template.metadata ?? {};
  blueprint.template.metadata = { labels, annotations };
  delete labels[LABEL.building];
  delete annotations[ANNOTATION.templateId];
  delete annotations[ANNOTATION.cleanupEnabled];

  const main = blueprint.template.spec!.containers[0]!;
  const env = (main.env = main.env?.filter(({ name }) => name !== RUNTIME_ENV.built) ?? []);
  const { requests = {}, limits = {} } = main.resources ?? {};
  main.resources = { ...main.resources, requests, limits };
  const wanted = { cpu: cpuCount && `${cpuCount}`, memory: memoryMB && `${memoryMB}Mi` };
  for (const [name, limit] of Object.entries(wanted)) {
    if (!limit) continue;
    limits[name] = limit;
    if (parseQuantity(requests[name] ?? 0) > parseQuantity(limit)) requests[name] = limit;
  }
  if (minFreeDiskMb) requests['ephemeral-storage'] = `${minFreeDiskMb}Mi`;
  return { blueprint, labels, annotations, env };
}
