import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { SandboxClaim } from '../../../crds/sandbox-claim.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { MAX_PROBES, type AutoPausePolicy, type Probe } from '../../../crds/sleep.ts';
import { EnvVars } from '../../domain/sandbox/annotation-limits.ts';
import { changesAnything } from '../../domain/sandbox/claim/override.ts';
import type { ClaimRequest } from '../../domain/sandbox/claim/request.ts';
import { OpenKruiseMount } from '../../domain/sandbox/mounts/mount.ts';
import { expectsRuntime, listed } from '../../domain/sandbox/pod.ts';
import { isReservedKey, type Pool } from '../../domain/sandbox/pool.ts';
import { parseDurationMs } from '../../platform/duration.ts';
import { describeIssues, DomainError } from '../../platform/errors.ts';
import type { Patch } from '../../platform/kube/client.ts';
import { isQualifiedName, labelProblem } from '../../platform/kube/labels.ts';
import { autoPauseFaults } from '../auto-pause/check.ts';
import type { ClaimSecrets } from './secrets.ts';

/** A sandbox that was taken but never delivered removes itself this long after the claim's deadline. */
const UNDELIVERED_MS = 30_000;

const OUR_LABELS: readonly string[] = Object.values(LABEL);
const OUR_ANNOTATIONS: readonly string[] = [
  ANNOTATION.owner,
  ANNOTATION.lock,
  ANNOTATION.claimedAt,
  ANNOTATION.accessToken,
  ANNOTATION.cleanup,
];

/**
 * Whether a pool's members have a runtime. OpenKruise also takes an init container named `runtime`
 * to mean that.
 */
const hasRuntime = (pool: Pool): boolean =>
  expectsRuntime(pool) ||
  listed(pool.spec.template.spec?.initContainers).some(({ name }) => name === 'runtime');

/** What is wrong with a SandboxClaim's labels, annotations or env vars. */
function findProblem(
  { spec }: SandboxClaim,
  given: ClaimRequest['envVars'],
  init: boolean,
): string | undefined {
  for (const [key, value] of Object.entries(spec.labels ?? {})) {
    const problem = OUR_LABELS.includes(key) ? 'Sandbar sets that label' : labelProblem(key, value);
    if (problem) return `spec.labels["${key}"]: ${problem}`;
  }
  for (const key of Object.keys(spec.annotations ?? {})) {
    if (!isQualifiedName(key))
      return `spec.annotations["${key}"]: that is not a Kubernetes annotation key`;
    if (key === ANNOTATION.securityRules)
      return `spec.annotations["${key}"]: Sandbar does not support it. Write a SecurityProfile`;
    if (key === ANNOTATION.csiVolumes)
      return `spec.annotations["${key}"]: use spec.dynamicVolumesMount`;
    if (key === ANNOTATION.restoreFrom)
      return `spec.annotations["${key}"]: only a new Sandbox can be restored`;
    if (
      OUR_ANNOTATIONS.includes(key) ||
      key.startsWith('sandbar.dev/') ||
      key === LABEL.sandboxId
    ) {
      return `spec.annotations["${key}"]: Sandbar sets that annotation`;
    }
  }
  const envVars = EnvVars.safeParse(given);
  const fields = spec.envFrom?.length ? 'spec.envVars and spec.envFrom' : 'spec.envVars';
  if (!envVars.success) return `${fields}: ${describeIssues(envVars.error)}`;
  if (init) return undefined;
  if (spec.accessTokenKey) return 'spec.accessTokenKey needs a runtime, and no skipInitRuntime';
  if (Object.keys(given).length === 0) return undefined;
  return spec.skipInitRuntime
    ? 'spec.envVars cannot be delivered with skipInitRuntime. Remove one of them'
    : `spec.envVars need a runtime. Add \`runtimes: [{name: agent-runtime}]\` to the SandboxSet "${spec.templateName}"`;
}

/** What a SandboxClaim asks of each of its sandboxes. Throws if that cannot be had. */
export function buildClaimRequest(
  claim: SandboxClaim,
  pool: Pool,
  deadline: number,
  now: number,
  secrets: ClaimSecrets = { envVars: {} },
): Omit<ClaimRequest, 'id'> {
  const { metadata, spec } = claim;
  const init = !spec.skipInitRuntime && hasRuntime(pool);
  const envVars = { ...secrets.envVars, ...spec.envVars };
  const problem = findProblem(claim, envVars, init);
  if (problem) throw new DomainError('invalid', problem);

  const mounts = OpenKruiseMount.array().safeParse(spec.dynamicVolumesMount ?? []);
  if (mounts.error)
    throw new DomainError('invalid', `spec.dynamicVolumesMount: ${describeIssues(mounts.error)}`);

  const annotations = spec.annotations ?? {};
  const override = {
    image: spec.inplaceUpdate?.image || undefined,
    ...spec.inplaceUpdate?.resources,
  };
  return {
    via: 'kubernetes',
    owner: metadata.uid,
    template: spec.templateName,
    namespace: metadata.namespace,
    timeoutMs: deadline - now + UNDELIVERED_MS,
    pausesLater: spec.pauseTime !== undefined,
    spec: autoPausePatch(claim, pool),
    envVars,
    accessTokenKey: secrets.accessTokenKey,
    metadata: {},
    labels: spec.labels ?? {},
    annotations,
    podAnnotations: Object.fromEntries(
      Object.entries(annotations).filter(([key]) => !isReservedKey(key)),
    ),
    override: changesAnything(override) ? override : undefined,
    // As in OpenKruise. A claim that allows a new pod gets its size or nothing.
    acceptsOldSize: !spec.createOnNoStock,
    init,
    secure: init,
    public: true,
    mounts: mounts.data,
    createOnNoStock: spec.createOnNoStock,
    deadline,
    waitReadyMs: parseDurationMs(spec.waitReadyTimeout),
    keepFailedMs: spec.reserveFailedSandbox ? Infinity : 0,
    failedLabels: { [LABEL.claimName]: metadata.name },
  };
}

/** One probe for each name: the last. */
const byName = (...probes: Probe[]): Probe[] => [
  ...new Map(probes.map((probe) => [probe.name, probe])).values(),
];

/**
 * A patch that replaces a policy. A patch merges, so each part that the member may have and the
 * policy lacks is removed by name.
 */
function replacing({ pause, resume }: AutoPausePolicy): Patch<AutoPausePolicy> {
  const traffic = resume?.onIngressTraffic;
  return {
    pause: pause ? { whenProbedIdleState: null, whenIdle: null, ...pause } : null,
    resume: resume
      ? {
          whenProbedScheduleTime: null,
          ...resume,
          onIngressTraffic: traffic ? { pauseTimeout: null, ...traffic } : null,
        }
      : null,
  };
}

/** A claim's probes over the pool's, and its policy in place of the pool's. Throws if they cannot work. */
function autoPausePatch({ spec }: SandboxClaim, pool: Pool): Patch<Sandbox['spec']> | undefined {
  if (!spec.probes && !spec.autoPausePolicy) return undefined;
  const probes = byName(...(pool.spec.probes ?? []), ...(spec.probes ?? []));
  const { autoPausePolicy = pool.spec.autoPausePolicy } = spec;
  const faults = autoPauseFaults({ ...pool.spec, probes, autoPausePolicy });
  if (probes.length > MAX_PROBES) {
    faults.push(
      `spec.probes: with the pool's there are ${probes.length}, and at most ${MAX_PROBES} can run`,
    );
  }
  if (faults.length > 0) throw new DomainError('invalid', faults.join('; '));
  return {
    probes: probes.length > 0 ? probes : null,
    autoPausePolicy: autoPausePolicy ? replacing(autoPausePolicy) : null,
  };
}
