import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Sandbox } from '../../crds/sandbox.ts';
import type { AutoPausePolicy } from '../../crds/sleep.ts';
import { TEAM_QUOTA_EXCEEDED } from '../domain/quota/limits.ts';
import { timeoutAfterAutoResume } from '../domain/sandbox/deadlines.ts';
import { isMoving } from '../domain/sandbox/evacuation.ts';
import { idOf } from '../domain/sandbox/id.ts';
import { hasDonePausing, lifecycleOf } from '../domain/sandbox/lifecycle.ts';
import { isMetered, type ResumeMetered } from '../domain/sandbox/metered-resume.ts';
import { resumeAndWait } from '../domain/sandbox/pause.ts';
import { awaitMove, awaitSandbox } from '../domain/sandbox/wait.ts';
import { DomainError } from '../platform/errors.ts';
import { conditionOf } from '../platform/kube/conditions.ts';
import type { Store } from '../platform/kube/store.ts';
import { log } from '../platform/telemetry/log.ts';
import {
  noQuotaToResume,
  noSuchSandbox,
  notAwake,
  PortClosed,
  tooManyHeld,
  type GatewayRefusal,
} from './refusals.ts';

/** How long one request is held, and how many are held at once. */
const LIMITS = { holdMs: 60_000, perSandbox: 512, inAll: 4096 };
const WAKE_TIMEOUT_MS = 600_000;

type WakeRule = NonNullable<NonNullable<AutoPausePolicy['resume']>['onIngressTraffic']>;
/** A wake that is under way. It emits `over`, with a refusal if it failed. */
type Waking = EventEmitter<{ over: [GatewayRefusal | undefined] }>;

/** Holds the requests for paused sandboxes, and wakes each sandbox once for all of them. */
export class Waker {
  /** The wakes that are under way, by the sandbox's UID. */
  readonly #wakings = new Map<string, Waking>();
  #held = 0;

  constructor(
    private readonly sandboxes: Store<Sandbox>,
    private readonly resumeMetered: ResumeMetered,
    private readonly limits = LIMITS,
  ) {}

  /**
   * Wakes a sandbox, and resolves once it has run again. The wake goes on when its callers have
   * left. One that is being moved is only waited for, and needs no rule.
   */
  async hold(sandbox: Sandbox, rule: WakeRule | undefined, signal: AbortSignal): Promise<void> {
    const { holdMs, perSandbox, inAll } = this.limits;
    const id = idOf(sandbox);
    const uid = sandbox.metadata.uid;
    const known = this.#wakings.get(uid);
    if (this.#held >= inAll || (known?.listenerCount('over') ?? 0) >= perSandbox)
      throw tooManyHeld(id);

    const waking = known ?? this.#start(sandbox, rule);
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(), holdMs);
    this.#held++;
    const [refusal] = await once(waking, 'over', {
      signal: AbortSignal.any([signal, late.signal]),
    }).catch(() => [notAwake(id)]);
    this.#held--;
    clearTimeout(timer);
    if (refusal) throw refusal;
  }

  #start(sandbox: Sandbox, rule?: WakeRule): Waking {
    const waking: Waking = new EventEmitter();
    this.#wakings.set(sandbox.metadata.uid, waking.setMaxListeners(0));
    void this.#wake(sandbox, rule).then((refusal) => {
      this.#wakings.delete(sandbox.metadata.uid);
      waking.emit('over', refusal);
    });
    return waking;
  }

  async #wake(seen: Sandbox, rule?: WakeRule): Promise<GatewayRefusal | undefined> {
    try {
      if (!rule || isMoving(seen)) {
        await awaitMove(this.sandboxes, seen, WAKE_TIMEOUT_MS);
        return undefined;
      }
      // A pause that is under way finishes first, or steady traffic would undo every long save.
      const sandbox =
        (await awaitSandbox(this.sandboxes, seen, Date.now() + WAKE_TIMEOUT_MS, hasDonePausing)) ??
        seen;
      const { wantsPause } = lifecycleOf(sandbox);
      // Whoever has resumed it already has chosen its deadline too.
      const timeoutMs = wantsPause ? timeoutAfterAutoResume(sandbox, rule.pauseTimeout) : undefined;
      if (wantsPause && isMetered(sandbox)) await this.resumeMetered(sandbox, timeoutMs);
      await resumeAndWait(this.sandboxes, sandbox, {
        timeoutMs,
        waitMs: WAKE_TIMEOUT_MS,
        signal: new AbortController().signal,
      });
    } catch (err) {
      if (err instanceof DomainError && err.code === 'notFound') return noSuchSandbox(idOf(seen));
      if (err instanceof DomainError && err.code === 'overQuota')
        return noQuotaToResume(
          idOf(seen),
          err.message.includes(TEAM_QUOTA_EXCEEDED) ? 'team' : 'owner',
        );
      log.warn({ err, sandbox: idOf(seen) }, 'Cannot wake a sandbox');
      return notAwake(idOf(seen));
    }
  }
}

const STARTING_MS = 10_000;
const RETRY_MS = 100;

/**
 * Calls `forward` again while the port is closed, for a sandbox that was just resumed in a new pod.
 * Unless its processes came back, it can be Ready before its servers listen.
 */
export async function retryWhileStarting<T>(
  sandbox: Sandbox,
  forward: () => Promise<T>,
): Promise<T> {
  for (;;) {
    try {
      return await forward();
    } catch (error) {
      const resumed = conditionOf(sandbox, 'SandboxResumed');
      const { restored, podInfo } = sandbox.status ?? {};
      const hasItsProcesses = restored?.memory && restored.podUID === podInfo?.podUID;
      const isStarting =
        !hasItsProcesses &&
        resumed?.reason === 'CreatePod' &&
        Date.now() - Date.parse(resumed.lastTransitionTime) < STARTING_MS;
      if (!isStarting || !(error instanceof PortClosed)) throw error;
      await sleep(RETRY_MS);
    }
  }
}
