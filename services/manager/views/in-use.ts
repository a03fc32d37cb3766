import type { NodeAgents } from '../../domain/node-agents.ts';
import { BackgroundCache } from '../../platform/async/background-cache.ts';
import type { Amounts } from '../../protocol/api/sandboxes.ts';

const CALL_TIMEOUT_MS = 3000;

/** For each node, what its sandboxes use, by the UIDs of their pods. Pools' members are among them. */
export type InUseByNode = BackgroundCache<ReadonlyMap<string, Amounts>>;

/** Asks nodes' agents what is in use. A runtime's own figures would be whatever its sandbox likes. */
export const inUseByNode = (agents: Pick<NodeAgents, 'callNode'>): InUseByNode =>
  new BackgroundCache(
    async (node): Promise<ReadonlyMap<string, Amounts>> => {
      const options = { timeoutMs: CALL_TIMEOUT_MS };
      const { pods } = await agents.callNode(node, 'measureSandboxes', {}, options);
      return new Map(Object.entries(pods));
    },
    { freshMs: 2000, keepMs: 15_000, waitMs: 500, concurrency: 64 },
  );
