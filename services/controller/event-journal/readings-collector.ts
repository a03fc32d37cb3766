import { setTimeout as sleep } from 'node:timers/promises';
import { CREATES_FOLDER, type EventArchive } from '../../domain/events/archive.ts';
import type { ReadingsArchive } from '../../domain/events/readings-archive.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { podHasEnded } from '../../domain/sandbox/pod.ts';
import { DAY_MS, HOUR_MS } from '../../platform/duration.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { ReadingsBudget } from './readings-budget.ts';

/** How long readings gather on their nodes before one batch takes them all. */
const ROUND_MS = 10_000;
/** How long a node is asked after one of its pods has gone. One that is deleted by force stops later. */
const AFTER_POD_MS = 120_000;
/** How often every node is asked, for what an agent had while it could not be reached. */
const EVERY_NODE_MS = 300_000;
/** How many nodes' replies are in memory at once. */
const NODES_AT_ONCE = 32;
const CALL_TIMEOUT_MS = 5000;

interface CollectorDeps extends Pick<SandboxDeps, 'agents' | 'pods'> {
  readonly archive: EventArchive;
  readonly readings: ReadingsArchive;
  readonly budget: ReadingsBudget;
  readonly keepDays: number;
}

/**
 * Moves the last logs and metrics of pods that are gone from their nodes to the store. An agent drops
 * only what it is told is stored, so nothing is lost with a leader, or while the store is away.
 */
export class ReadingsCollector {
  /** Until when each node is asked. */
  readonly #dueUntilMs = new Map<string, number>();
  /** For each node, the pods that are stored, and that it has yet to be told of. */
  readonly #stored = new Map<string, string[]>();
  #askedAllAtMs = 0;
  #expiredAtMs = 0;

  constructor(
    private readonly deps: CollectorDeps,
    private readonly signal: AbortSignal,
  ) {}

  /** Collects until the signal fires. */
  async run(): Promise<void> {
    this.deps.pods.onChange((next, previous) => {
      const node = previous?.spec.nodeName;
      if (!node || (next && !podHasEnded(next))) return;
      this.#dueUntilMs.set(node, Date.now() + AFTER_POD_MS);
      this.deps.budget.remember(previous.metadata);
    });
    while (!this.signal.aborted) {
      const hasMore = await this.round(Date.now()).catch((err: unknown) => {
        if (!this.signal.aborted)
          log.warn({ err }, "Cannot store sandboxes' last logs and metrics");
      });
      if (!hasMore) await sleep(ROUND_MS, null, { ref: false });
    }
  }

  /** Asks the nodes that are due, and says whether one has more. */
  async round(now: number): Promise<boolean> {
    const { archive, readings } = this.deps;
    await archive.create();
    const nodes = this.#dueNodes(now);
    let hasMore = false;
    while (nodes.length > 0) {
      if (await this.#collect(nodes.splice(0, NODES_AT_ONCE), now)) hasMore = true;
    }
    if (now >= this.#expiredAtMs + HOUR_MS) {
      this.#expiredAtMs = now;
      await readings.deleteExpired(now, this.signal);
      await archive.expiringFolder(CREATES_FOLDER).deleteExpired(now);
    }
    return hasMore;
  }

  #dueNodes(now: number): string[] {
    for (const [node, untilMs] of this.#dueUntilMs)
      if (untilMs < now) this.#dueUntilMs.delete(node);
    const asksAll = now >= this.#askedAllAtMs + EVERY_NODE_MS;
    if (asksAll) this.#askedAllAtMs = now;
    const all = asksAll ? this.deps.agents.nodes() : [];
    return [...new Set([...all, ...this.#dueUntilMs.keys()])];
  }

  async #collect(nodes: readonly string[], now: number): Promise<boolean> {
    const { readings, budget, keepDays } = this.deps;
    const replies = await Promise.all(nodes.map((node) => this.#ask(node)));
    const filled = replies.filter(({ pods }) => pods.length > 0);
    for (const { node } of filled) this.#dueUntilMs.set(node, now + AFTER_POD_MS);
    const all = filled.flatMap(({ node, pods }) =>
      pods.map(({ uid, packed }) => ({ pod: { node, uid }, packed })),
    );
    const kept = all.filter((each) => budget.hasRoomFor(each, now));
    await readings.add(kept, Math.ceil(now + keepDays * DAY_MS), this.signal);
    for (const each of kept) budget.charge(each, now);
    const pods = all.length - kept.length;
    if (pods > 0) log.warn({ pods }, "Dropped last logs and metrics beyond their team's share");
    for (const { node, pods } of filled) {
      this.#stored.set(
        node,
        pods.map(({ uid }) => uid),
      );
    }
    return filled.some(({ hasMore }) => hasMore);
  }

  async #ask(node: string) {
    const request = { stored: this.#stored.get(node) ?? [] };
    const options = { signal: this.signal, timeoutMs: CALL_TIMEOUT_MS };
    try {
      const reply = await this.deps.agents.callNode(node, 'collectReadings', request, options);
      this.#stored.delete(node);
      return { node, ...reply };
    } catch (err) {
      log.debug({ err, node }, 'Cannot ask a node for its last logs and metrics');
      return { node, pods: [], hasMore: false };
    }
  }
}
