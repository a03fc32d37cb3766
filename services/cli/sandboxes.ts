// Finding the sandbox that a user names, and showing sandboxes in tables.
import { LABEL } from '../../crds/labels.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import { SANDBOXES } from '../domain/kinds.ts';
import {
  claimedAtMs,
  claimOf,
  isFromE2b,
  ownerOf,
  ownerTeamOf,
} from '../domain/sandbox/claim-record.ts';
import { idOf, isShortId } from '../domain/sandbox/id.ts';
import { isRecycling, lifecycleOf, shownStateOf } from '../domain/sandbox/lifecycle.ts';
import { isReservedKey, templateOf } from '../domain/sandbox/pool.ts';
import { ignoring } from '../platform/kube/errors.ts';
import { createdAtMs, keyOf } from '../platform/kube/resources.ts';
import { formatDuration, shortKeyId, type Columns } from './output.ts';
import type { CliTarget } from './target.ts';

/**
 * The Sandboxes that carry an ID. Without `-n` it looks in every namespace, if the user may look
 * there.
 */
async function findWithId({ kube, namespace, options }: CliTarget, id: string): Promise<Sandbox[]> {
  if (isShortId(id)) {
    const labelSelector = `${LABEL.sandboxId}=${id}`;
    const list = (within?: string) => kube.list(SANDBOXES, { namespace: within, labelSelector });
    const anywhere = options.namespace ? undefined : await list().catch(ignoring(403));
    return (anywhere ?? (await list(namespace))).items;
  }
  const [, within, name] = /^([a-z0-9-]+?)--([a-z0-9].*)$/.exec(id) ?? [];
  if (!name || within !== (options.namespace ?? within)) return [];
  const sandbox = await kube.get(SANDBOXES, `${within}/${name}`).catch(ignoring(403));
  return sandbox ? [sandbox] : [];
}

/** The sandbox with this ID, or else the Sandbox of this name. */
export async function findSandbox(target: CliTarget, idOrName: string): Promise<Sandbox> {
  const { kube, namespace } = target;
  const holders = await findWithId(target, idOrName);
  if (holders.length > 1) {
    throw new Error(
      `Several Sandboxes carry the ID ${idOrName}: ${holders.map(keyOf).join(', ')}. Give -n and a name.`,
    );
  }
  const sandbox = holders[0] ?? (await kube.get(SANDBOXES, `${namespace}/${idOrName}`));
  if (sandbox) return sandbox;
  throw new Error(`There is no sandbox "${idOrName}" in the namespace ${namespace}.`);
}

/** Whether somebody has the sandbox: it is no pool's member, and not on its way out. */
export const isInUse = (sandbox: Sandbox): boolean =>
  sandbox.metadata.labels?.[LABEL.claimed] !== 'false' &&
  !sandbox.metadata.deletionTimestamp &&
  !isRecycling(sandbox);

/**
 * What its owner would call its metadata: the claim's, over the annotations that are not ours or
 * kubectl's.
 */
function metadataOf(sandbox: Sandbox): Record<string, string> {
  const annotations = Object.entries(sandbox.metadata.annotations ?? {}).filter(
    ([key]) => !isReservedKey(key) && !key.startsWith('kubectl.kubernetes.io/'),
  );
  return { ...Object.fromEntries(annotations), ...claimOf(sandbox)?.metadata };
}

/** Who has a sandbox: an API key or a person, with its team, or else a SandboxClaim. */
function ownerIn(sandbox: Sandbox) {
  const { namespace, labels } = sandbox.metadata;
  const id = ownerOf(sandbox);
  if (id && isFromE2b(sandbox)) return { id, team: ownerTeamOf(sandbox) ?? namespace };
  const claim = labels?.[LABEL.claimName];
  return claim ? { claim } : null;
}

type SandboxRow = ReturnType<typeof sandboxRow>;

/** What `ls` and `create` say of a sandbox. It holds no token. */
export function sandboxRow(sandbox: Sandbox, now: number) {
  const { metadata, spec, status } = sandbox;
  return {
    id: idOf(sandbox),
    namespace: metadata.namespace,
    name: metadata.name,
    owner: ownerIn(sandbox),
    template: templateOf(sandbox) || null,
    state: shownStateOf(sandbox, now),
    startedAt: new Date(claimedAtMs(sandbox) || createdAtMs(sandbox)).toISOString(),
    endAt: (!lifecycleOf(sandbox).wantsPause && spec.pauseTime) || (spec.shutdownTime ?? null),
    node: status?.nodeName ?? null,
    metadata: metadataOf(sandbox),
    message: status?.message || null,
  };
}

/** The columns of `ls`. */
export const sandboxColumns = (now: number): Columns<SandboxRow> => ({
  ID: (row) => row.id,
  TEMPLATE: (row) => row.template,
  STATE: (row) => row.state,
  AGE: (row) => formatDuration(now - Date.parse(row.startedAt)),
  LEFT: (row) => row.endAt && formatDuration(Date.parse(row.endAt) - now),
  OWNER: ({ owner }) =>
    owner && (owner.id ? `${owner.team}/${shortKeyId(owner.id)}` : `claim/${owner.claim}`),
});

/** The columns that `-o wide` adds. */
export const WIDE_COLUMNS: Columns<SandboxRow> = {
  NAME: (row) => row.name,
  NODE: (row) => row.node,
  METADATA: (row) =>
    Object.entries(row.metadata)
      .map((pair) => pair.join('='))
      .join(),
  MESSAGE: (row) => row.message,
};
