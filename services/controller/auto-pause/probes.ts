import { z } from 'zod';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { Probe } from '../../../crds/sleep.ts';
import {
  callSandbox,
  controlRequest,
  type SandboxReply,
} from '../../domain/sandbox/runtime-client.ts';
import { RateLimit } from '../../platform/async/rate-limit.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { messageOf } from '../../platform/errors.ts';
import { conditionOf, type Condition } from '../../platform/kube/conditions.ts';
import { PROBE_OUTPUT_BYTES, type ProbeReply } from '../../protocol/runtime/control.ts';
import { conditionAfter, periodMsOf, probeConditionType, runnableProbes } from './plan.ts';

const WRITES_AT_ONCE = 10;
const WRITES_PER_SECOND = 1 / 30;

/** What is known of one probe's runs. */
interface ProbeHistory {
  /** When the last run that has ended began. */
  startedAt: number;
  endedAt: number;
  failures: number;
  isRunning: boolean;
}

/** What this process knows of one sandbox's probes. Losing it costs nothing but another run of each. */
export class ProbeState {
  /** The probes' conditions, by type. They may be ahead of the status. */
  readonly results = new Map<string, Condition>();
  /** When the sandbox was last seen to be resumed, or to get another policy. */
  lastChangedAt = 0;
  /** When to ask the runtime again. It has said that the sandbox cannot be idle before this. */
  askAt = 0;
  readonly #histories = new Map<string, ProbeHistory>();
  readonly #writes = new RateLimit(WRITES_PER_SECOND, WRITES_AT_ONCE);
  #writeAt?: number;
  #wantedSince?: number;

  constructor(
    private readonly run: (sandbox: Sandbox, probe: Probe) => Promise<ProbeReply>,
    private readonly onResult: () => void,
  ) {}

  /** Starts the probes that are due, and returns when the next one will be. */
  probe(sandbox: Sandbox, now: number): number {
    let nextAt = Infinity;
    for (const probe of runnableProbes(sandbox)) {
      const history = this.#historyOf(sandbox, probe, now);
      const dueAt = history.endedAt + periodMsOf(probe);
      if (history.isRunning) continue;
      if (dueAt <= now) void this.#runOnce(history, sandbox, probe, now);
      else nextAt = Math.min(nextAt, dueAt);
    }
    return nextAt;
  }

  /** Whether these probes have run since this was first asked. Starts those that have not. */
  confirm(sandbox: Sandbox, names: readonly (string | undefined)[], now: number): boolean {
    const since = (this.#wantedSince ??= now);
    const stale = runnableProbes(sandbox)
      .filter(({ name }) => names.includes(name))
      .map((probe) => ({ probe, history: this.#historyOf(sandbox, probe, now) }))
      .filter(({ history }) => history.startedAt < since);
    for (const { probe, history } of stale)
      if (!history.isRunning) void this.#runOnce(history, sandbox, probe, now);
    return stale.length === 0;
  }

  /** Makes the next `confirm` take new runs. */
  invalidate(): void {
    this.#wantedSince = undefined;
  }

  /** Forgets all runs, and ignores those that are under way: a freeze would pass for their failure. */
  reset(): void {
    this.#histories.clear();
    this.invalidate();
  }

  /** When a changed status may be written, so that output that never settles costs little. */
  writeAt(now: number): number {
    return (this.#writeAt ??= now + this.#writes.reserve(now));
  }

  written(): void {
    this.#writeAt = undefined;
  }

  #historyOf(sandbox: Sandbox, probe: Probe, now: number): ProbeHistory {
    let history = this.#histories.get(probe.name);
    if (history) return history;
    const { status, reason } = conditionOf(sandbox, probeConditionType(probe.name)) ?? {};
    // A new controller spreads the runs that it takes over across their period.
    const endedAt =
      status && status !== 'Unknown' ? now - Math.random() * periodMsOf(probe) : -Infinity;
    const failures = reason === 'Unhealthy' ? Infinity : 0;
    history = { startedAt: -Infinity, endedAt, failures, isRunning: false };
    this.#histories.set(probe.name, history);
    return history;
  }

  async #runOnce(
    history: ProbeHistory,
    sandbox: Sandbox,
    probe: Probe,
    startedAt: number,
  ): Promise<void> {
    history.isRunning = true;
    const reply = await this.run(sandbox, probe);
    if (this.#histories.get(probe.name) !== history) return;
    const failures = reply.outcome === 'Succeeded' ? 0 : history.failures + 1;
    Object.assign(history, { startedAt, endedAt: Date.now(), failures, isRunning: false });
    const type = probeConditionType(probe.name);
    const previous = this.results.get(type) ?? conditionOf(sandbox, type);
    this.results.set(
      type,
      conditionAfter(sandbox, probe, previous, { ...reply, failures }, history.endedAt),
    );
    this.onResult();
  }
}

const TIMEOUT_SECONDS = 1;
const LONGEST_RUN_MS = 3_600_000;
/** Time for the runtime to start a probe, or to kill one. */
const MARGIN_MS = 5000;
const IDLE_TIMEOUT_MS = 2000;
/** Room for a probe's output, of which JSON spends up to six bytes on one. */
const MAX_REPLY_BYTES = 8 * PROBE_OUTPUT_BYTES;

/** Makes a probe's output fit for a status, and for the terminal of whoever reads it. */
const sanitize = (text: string): string =>
  text
    .slice(0, PROBE_OUTPUT_BYTES)
    .replace(/(?![\n\t])[\p{Cc}\p{Cs}]/gu, ' ')
    .trim();

const ProbeAnswer = z.object({
  outcome: z.enum(['Succeeded', 'Error', 'Timeout']),
  message: z.string().transform(sanitize),
});
const IdleAnswer = z.object({ idleMs: z.number().min(0) });

function read<T>(schema: z.ZodType<T>, { status, text }: SandboxReply): T {
  if (status !== 200) throw new Error(`it answered with status ${status}`);
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    throw new Error('its answer made no sense');
  }
}

/** Has a sandbox's runtime run a probe. It never rejects. */
export async function runProbe(
  keyring: Keyring,
  sandbox: Sandbox,
  probe: Pick<Probe, 'exec' | 'timeoutSeconds'>,
): Promise<ProbeReply> {
  const timeoutMs = Math.min((probe.timeoutSeconds || TIMEOUT_SECONDS) * 1000, LONGEST_RUN_MS);
  try {
    const call = controlRequest(keyring, sandbox, 'probe', {
      argv: probe.exec!.command!,
      timeoutMs,
    });
    const limits = { timeoutMs: timeoutMs + MARGIN_MS, maxBytes: MAX_REPLY_BYTES };
    return read(ProbeAnswer, await callSandbox({ ...call, ...limits }));
  } catch (error) {
    return { outcome: 'Error', message: `The runtime did not run it: ${messageOf(error)}` };
  }
}

/** How long the sandbox has been unused. A pause that rests on this must require this version of it. */
export async function askIdleMs(
  keyring: Keyring,
  sandbox: Sandbox,
  afterMs: number,
): Promise<number> {
  const resourceVersion = sandbox.metadata.resourceVersion;
  const call = controlRequest(keyring, sandbox, 'idle', { afterMs, resourceVersion });
  const limits = { timeoutMs: IDLE_TIMEOUT_MS, maxBytes: MAX_REPLY_BYTES };
  return read(IdleAnswer, await callSandbox({ ...call, ...limits })).idleMs;
}
