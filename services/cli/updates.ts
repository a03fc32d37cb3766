// Changing images: of a pool's members, or of sandboxes in use by a SandboxUpdateOps. And how far either has got.
import type { V1Container, V1PodSpec } from '@kubernetes/client-node';
import type { LabelSelector } from '../../crds/fields.ts';
import { LABEL } from '../../crds/labels.ts';
import type { SandboxSet } from '../../crds/sandbox-set.ts';
import { UPDATE_HALTED } from '../../crds/sandbox-update-ops.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import { SANDBOX_SETS, SANDBOX_TEMPLATES, SANDBOXES, UPDATE_OPS } from '../domain/kinds.ts';
import {
  conditionProgressOf,
  isFinished,
  isUnschedulable,
  startFailureOf,
} from '../domain/sandbox/lifecycle.ts';
import { conditionOf } from '../platform/kube/conditions.ts';
import { createdAtMs } from '../platform/kube/resources.ts';
import { pollUntil, type Columns } from './output.ts';
import { isInUse } from './sandboxes.ts';
import { readObject, type CliTarget } from './target.ts';

/** Images by the name of their container. */
type Images = ReadonlyMap<string, string>;

/** Parses the words CONTAINER=IMAGE. Throws unless there is at least one. */
export function parseImages(words: readonly string[]): Images {
  const images = new Map<string, string>();
  for (const word of words) {
    const [, container, image] = /^([^=\s]+)=(\S+)$/.exec(word) ?? [];
    if (!container || !image) throw new Error(`Give CONTAINER=IMAGE, not ${JSON.stringify(word)}.`);
    if (images.has(container)) throw new Error(`The container "${container}" is named twice.`);
    images.set(container, image);
  }
  if (images.size === 0) throw new Error('Give at least one CONTAINER=IMAGE.');
  return images;
}

/** Throws unless each wanted name is a container's. `owner` is what they belong to, for the message. */
export function requireContainers(
  wanted: Iterable<string>,
  containers: readonly { name: string }[],
  owner: string,
): void {
  const names = containers.map(({ name }) => name);
  const missing = [...wanted].find((name) => !names.includes(name));
  if (missing === undefined) return;
  throw new Error(`${owner} has no container "${missing}". It has: ${names.join(', ')}.`);
}

/** A pod's lists of containers with the new images. A merge patch replaces a list whole. */
export function withImages(spec: V1PodSpec | undefined, images: Images, owner: string) {
  const { containers = [], initContainers } = spec ?? {};
  requireContainers(images.keys(), [...containers, ...(initContainers ?? [])], owner);
  const updated = (each: V1Container) => ({ ...each, image: images.get(each.name) ?? each.image });
  return { containers: containers.map(updated), initContainers: initContainers?.map(updated) };
}

type Requirement = NonNullable<LabelSelector['matchExpressions']>[number];

const LABEL_KEY = String.raw`([\w./-]+)`;
const EXISTS = new RegExp(String.raw`^(!?)\s*${LABEL_KEY}$`);
const EQUALS = new RegExp(String.raw`^${LABEL_KEY}\s*(==?|!=)\s*([\w.-]*)$`);
const IN_LIST = new RegExp(String.raw`^${LABEL_KEY}\s+(in|notin)\s*\(([\w.,\s-]*)\)$`);
const COMMA_OUTSIDE_PARENTHESES = /,(?![^(]*\))/;

function requirementOf(term: string): Requirement {
  const exists = EXISTS.exec(term);
  if (exists) return { key: exists[2]!, operator: exists[1] ? 'DoesNotExist' : 'Exists' };
  const [, key, sign, list] = EQUALS.exec(term) ?? IN_LIST.exec(term) ?? [];
  if (key === undefined || list === undefined) {
    throw new Error(
      `${JSON.stringify(term)} is not a selector such as app=web, tier!=db, "env in (a,b)" or "!canary".`,
    );
  }
  const values = list.split(',').map((value) => value.trim());
  return { key, operator: sign === '!=' || sign === 'notin' ? 'NotIn' : 'In', values };
}

/** Parses kubectl's `-l` into a label selector. The API server judges the keys and values. */
export function parseSelector(text: string): LabelSelector {
  const labels = new Map<string, string>();
  const matchExpressions: Requirement[] = [];
  for (const term of text.split(COMMA_OUTSIDE_PARENTHESES)) {
    const requirement = requirementOf(term.trim());
    const { key, operator, values } = requirement;
    if (operator === 'In' && values?.length === 1 && !labels.has(key)) labels.set(key, values[0]!);
    else matchExpressions.push(requirement);
  }
  return {
    ...(labels.size > 0 && { matchLabels: Object.fromEntries(labels) }),
    ...(matchExpressions.length > 0 && { matchExpressions }),
  };
}

const MAX_BLOCKERS_SHOWN = 5;

/** What holds a pool or an update up: in one sandbox, or else in the object itself. */
export interface Blocker {
  readonly sandbox: string | null;
  readonly message: string;
}

const blockerIn = (sandbox: Sandbox, message: string | undefined): Blocker[] =>
  message ? [{ sandbox: sandbox.metadata.name, message }] : [];

/** The first few blockers, a line each. */
export function blockerLines(causes: readonly Blocker[]): string[] {
  const shown = causes.slice(0, MAX_BLOCKERS_SHOWN);
  const lines = shown.map(({ sandbox, message }) => (sandbox ? `${sandbox}: ${message}` : message));
  const more = causes.length - shown.length;
  return more > 0 ? [...lines, `and ${more} more`] : lines;
}

type PoolRow = ReturnType<typeof poolRow>;

/** What `ls pools` and `status` say of a pool. */
export function poolRow(pool: SandboxSet) {
  const { metadata, spec, status } = pool;
  const { replicas = 0, availableReplicas = 0 } = status ?? {};
  const { updatedReplicas = 0, updatedAvailableReplicas = 0 } = status ?? {};
  // Until the controller has seen a change, the counts are those of the template before it.
  const isCurrent = status?.observedGeneration === metadata.generation;
  const failure = conditionOf(pool, 'ReplicaFailure');
  const problem = isCurrent && failure?.status === 'True' ? failure.message : undefined;
  const isFull = replicas === spec.replicas && updatedAvailableReplicas === spec.replicas;
  return {
    namespace: metadata.namespace,
    name: metadata.name,
    phase: problem ? 'Failing' : isCurrent && isFull ? 'Complete' : 'Updating',
    desired: spec.replicas,
    available: availableReplicas,
    updated: isCurrent ? updatedReplicas : 0,
    updatedAvailable: isCurrent ? updatedAvailableReplicas : 0,
    createdAt: new Date(createdAtMs(pool)).toISOString(),
    message: problem ?? null,
  };
}

/** The columns of a pool in `ls pools` and `status`. */
export const POOL_COLUMNS: Columns<PoolRow> = {
  NAME: (row) => row.name,
  PHASE: (row) => row.phase,
  DESIRED: (row) => row.desired,
  AVAILABLE: (row) => row.available,
  UPDATED: (row) => row.updated,
};

function memberBlockers(member: Sandbox): Blocker[] {
  return blockerIn(
    member,
    isUnschedulable(member) ? member.status?.message : startFailureOf(member),
  );
}

/** A pool's counts, and why its members cannot start. */
export async function readPoolStatus(target: CliTarget, name: string) {
  const { kube, namespace } = target;
  const row = poolRow(await readObject(target, SANDBOX_SETS, name));
  if (row.phase === 'Complete') return { ...row, causes: [] };
  const labelSelector = `${LABEL.pool}=${name},${LABEL.claimed}=false,!${LABEL.checkpointId}`;
  const causes = (await kube.list(SANDBOXES, { namespace, labelSelector })).items.flatMap(
    memberBlockers,
  );
  if (causes.length === 0 && row.message) causes.push({ sandbox: null, message: row.message });
  return { ...row, causes };
}

/** Waits until a pool is full of ready members of its current template. */
export const waitForPool = (target: CliTarget, name: string, timeoutMs: number) =>
  pollUntil({
    look: () => readPoolStatus(target, name),
    isOver: ({ phase }) => phase === 'Complete',
    progress: ({ desired, updated, updatedAvailable, causes }) => [
      `${name}: ${updated}/${desired} updated, ${updatedAvailable}/${desired} available`,
      ...blockerLines(causes),
    ],
    timeoutMs,
  });

/** A sandbox's containers, from its own template or the one that it refers to. */
async function containersOf(target: CliTarget, { spec }: Sandbox) {
  if (spec.template || !spec.templateRef) return spec.template?.spec?.containers ?? [];
  const source = await readObject(target, SANDBOX_TEMPLATES, spec.templateRef.name);
  return source.spec.template.spec?.containers ?? [];
}

/** Makes a SandboxUpdateOps, and returns its name. It keeps the sandboxes' files, unless `recreate`. */
export async function startUpdate(
  target: CliTarget,
  labelSelector: string,
  images: Images,
  { recreate = false },
) {
  const { kube, namespace } = target;
  const selector = parseSelector(labelSelector);
  const { items } = await kube.list(SANDBOXES, { namespace, labelSelector });
  const covered = items.filter((sandbox) => isInUse(sandbox) && !isFinished(sandbox));
  if (covered.length === 0) {
    throw new Error(
      `No sandbox in use in the namespace ${namespace} matches ${labelSelector}. For a pool's members, use \`set image\`.`,
    );
  }
  // The patch would add a container of a misspelled name.
  for (const sandbox of covered) {
    const owner = `Sandbox ${sandbox.metadata.name}`;
    requireContainers(images.keys(), await containersOf(target, sandbox), owner);
  }
  const containers = [...images].map(([name, image]) => ({ name, image }));
  const made = await kube.create(UPDATE_OPS, {
    metadata: { namespace, generateName: 'suo-' },
    spec: {
      selector,
      patch: { spec: { containers } },
      updateStrategy: { type: recreate ? 'Recreate' : 'CheckpointRestore' },
    },
  });
  return made.metadata.name;
}

function updateBlockers(sandbox: Sandbox): Blocker[] {
  const { outcome, message } = conditionProgressOf(sandbox, 'Upgrading');
  return blockerIn(sandbox, outcome === 'failed' ? message : startFailureOf(sandbox));
}

type UpdateRow = Awaited<ReturnType<typeof readUpdateStatus>>;

/** An update's counts, and what has failed in its sandboxes. */
export async function readUpdateStatus(target: CliTarget, name: string) {
  const { kube, namespace } = target;
  const { spec, status } = await readObject(target, UPDATE_OPS, name);
  const labelSelector = `${LABEL.updateOps}=${name}`;
  const causes = (await kube.list(SANDBOXES, { namespace, labelSelector })).items.flatMap(
    updateBlockers,
  );
  return {
    namespace,
    name,
    phase: status?.phase ?? 'Pending',
    paused: spec.paused ?? false,
    halted: conditionOf({ status }, 'Progressing')?.reason === UPDATE_HALTED,
    total: status?.replicas ?? 0,
    updated: status?.updatedReplicas ?? 0,
    updating: status?.updatingReplicas ?? 0,
    failed: status?.failedReplicas ?? 0,
    message: conditionOf({ status }, 'Progressing')?.message || null,
    causes,
  };
}

/** The columns of an update in `status`. */
export const UPDATE_COLUMNS: Columns<UpdateRow> = {
  NAME: (row) => row.name,
  PHASE: (row) => (row.paused ? `${row.phase} (paused)` : row.phase),
  TOTAL: (row) => row.total,
  UPDATED: (row) => row.updated,
  UPDATING: (row) => row.updating,
  FAILED: (row) => row.failed,
  MESSAGE: (row) => row.message,
};

/** An update's state on one line. */
export const summarizeUpdate = ({ name, phase, message }: UpdateRow): string =>
  `${name}: ${phase}${message ? `, ${message}` : ''}`;

/** Waits until an update has completed or failed, or its failures have halted it. */
export const waitForUpdate = (target: CliTarget, name: string, timeoutMs: number) =>
  pollUntil({
    look: () => readUpdateStatus(target, name),
    isOver: ({ phase, halted }) => phase === 'Completed' || phase === 'Failed' || halted,
    progress: (row) => [summarizeUpdate(row), ...blockerLines(row.causes)],
    timeoutMs,
  });
