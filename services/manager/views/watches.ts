// Views that stay open as server-sent events, and are sent again whenever they change.
import type { ServerResponse } from 'node:http';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { DomainError } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import { outsideRequest } from '../../platform/telemetry/request.ts';

/** How many watches one manager serves at once. Admins do not count against `inAll`, so teams cannot lock them out. */
const DEFAULT_LIMITS = { perTeam: 100, inAll: 1000 };

const DEFAULT_TIMES = {
  /** The least time between two rounds over the views. */
  roundMs: 200,
  /** A view is made again after this long, whatever its version: deadlines pass, and nodes are asked. */
  renderMs: 1000,
  heartbeatMs: 15_000,
  /** How often a caller's key or token is checked again. */
  recheckMs: 3000,
};

/** After a round they rest this many times as long as it took, so watches take at most a fifth of the CPU. */
const REST_FACTOR = 4;
/** How soon a browser connects again when a watch ends. */
const RETRY_MS = 500;

/** What a caller wants to watch. */
export interface WatchRequest {
  /** Watches with the same name show the same thing, and share the work. */
  readonly name: string;
  readonly render: () => unknown;
  readonly team: string;
  readonly isAdmin: boolean;
  /** Whether the caller may still see this view. */
  readonly isAllowed: () => Promise<boolean>;
}

interface Watcher {
  readonly request: WatchRequest;
  readonly response: ServerResponse;
  sent?: string;
  sentAtMs: number;
}

interface View {
  readonly render: () => unknown;
  readonly watchers: Set<Watcher>;
  event: string;
  version: number;
  renderedAtMs: number;
}

/** The open watches of one manager. A change to the source costs them nothing: they look at its version. */
export class Watches {
  readonly #views = new Map<string, View>();
  #isRunning = false;
  #isClosed = false;

  constructor(
    private readonly source: { readonly version: number },
    private readonly limits = DEFAULT_LIMITS,
    private readonly times = DEFAULT_TIMES,
  ) {}

  /** Sends a view at once, and then its changes. Throws, with nothing sent, if there are too many watches. */
  open(request: WatchRequest, response: ServerResponse): void {
    this.#requireRoom(request);
    if (response.destroyed) return;
    const { name, render } = request;
    const view = this.#views.get(name) ?? {
      render,
      watchers: new Set(),
      event: '',
      version: NaN,
      renderedAtMs: 0,
    };
    this.#update(view);
    response.writeHead(200, {
      'Content-Type': 'text/event-stream',
      'Cache-Control': 'no-store',
      // nginx would otherwise hold the events back.
      'X-Accel-Buffering': 'no',
    });
    response.write(`retry: ${RETRY_MS}\n\n`);
    const watcher: Watcher = { request, response, sentAtMs: 0 };
    this.#send(view, watcher);
    if (this.#isClosed) return void response.end();

    this.#views.set(name, view);
    view.watchers.add(watcher);
    outsideRequest(() => {
      const rechecks = setInterval(() => void recheck(watcher), this.times.recheckMs);
      response.once('close', () => {
        clearInterval(rechecks);
        view.watchers.delete(watcher);
        if (view.watchers.size === 0) this.#views.delete(name);
      });
      if (!this.#isRunning) void this.#run();
    });
  }

  /** Ends every watch, so that its caller moves to another manager. A later one ends after its first event. */
  close(): void {
    this.#isClosed = true;
    for (const watcher of this.#watchers()) end(watcher);
  }

  #watchers(): Watcher[] {
    return [...this.#views.values()].flatMap(({ watchers }) => [...watchers]);
  }

  #requireRoom({ team, isAdmin }: WatchRequest): void {
    const { perTeam, inAll } = this.limits;
    const all = this.#watchers();
    if (all.filter(({ request }) => request.team === team).length >= perTeam) {
      throw new DomainError('overloaded', `This team has ${perTeam} watches open. Close one`);
    }
    if (all.length >= inAll && !isAdmin) {
      throw new DomainError('overloaded', `The API has ${inAll} watches open. Try again`);
    }
  }

  async #run(): Promise<void> {
    this.#isRunning = true;
    for (let busyMs = 0; this.#views.size > 0;) {
      await sleep(Math.max(this.times.roundMs, REST_FACTOR * busyMs), null, { ref: false });
      busyMs = 0;
      for (const view of [...this.#views.values()]) {
        const startMs = performance.now();
        this.#serve(view);
        busyMs += performance.now() - startMs;
        await setImmediate();
      }
    }
    this.#isRunning = false;
  }

  #serve(view: View): void {
    try {
      this.#update(view);
      for (const watcher of view.watchers) this.#send(view, watcher);
    } catch (err) {
      log.warn({ err }, 'Cannot serve a watch');
      for (const watcher of view.watchers) end(watcher);
    }
  }

  #update(view: View): void {
    const { version } = this.source;
    const now = performance.now();
    if (version === view.version && now - view.renderedAtMs < this.times.renderMs) return;
    const event = `data: ${JSON.stringify(view.render())}\n\n`;
    // Keeping the old text lets each watcher compare by identity.
    if (event !== view.event) view.event = event;
    view.version = version;
    view.renderedAtMs = now;
  }

  /** A caller that reads slowly skips versions, so that nothing piles up for it. */
  #send({ event }: View, watcher: Watcher): void {
    const { response, sent, sentAtMs } = watcher;
    const now = performance.now();
    if (response.writableEnded || response.writableNeedDrain) return;
    if (event === sent && now - sentAtMs < this.times.heartbeatMs) return;
    response.write(event === sent ? ': heartbeat\n\n' : event);
    watcher.sent = event;
    watcher.sentAtMs = now;
  }
}

/** Ends a watch. One with unread events is cut, since its caller may never read them. */
function end({ response }: Watcher): void {
  if (response.writableLength > 0) response.destroy();
  else response.end();
}

/** Ends a watch unless its caller is known to be allowed still. On connecting again it learns why. */
async function recheck(watcher: Watcher): Promise<void> {
  if (!(await watcher.request.isAllowed().catch(() => false))) end(watcher);
}
