import { PORTS } from '../../crds/ports.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import type { GatewaySettings } from '../../crds/settings.ts';
import { SANDBOX_TEMPLATES, SANDBOXES } from '../domain/kinds.ts';
import type { WarmUp } from '../domain/network/io/warm-up.ts';
import { isMoving } from '../domain/sandbox/evacuation.ts';
import { idOf } from '../domain/sandbox/id.ts';
import { lifecycleOf, stateOf } from '../domain/sandbox/lifecycle.ts';
import { resumeThrough } from '../domain/sandbox/metered-resume.ts';
import { Issuer } from '../domain/tokens/issuer.ts';
import { trafficAuthority } from '../domain/tokens/traffic.ts';
import type { Keyring } from '../platform/crypto/keyring.ts';
import { certificateIn } from '../platform/crypto/tls-files.ts';
import type { Kube } from '../platform/kube/client.ts';
import { keyOf, PODS, type Key } from '../platform/kube/resources.ts';
import { Store } from '../platform/kube/store.ts';
import { duringRequest } from '../platform/telemetry/request.ts';
import { requestIdsOf, type Exchange } from './http/exchange.ts';
import { routesGauge } from './metrics.ts';
import {
  mayNotWake,
  noSuchSandbox,
  notAwake,
  SandboxMoved,
  tooManyForSandbox,
} from './refusals.ts';
import {
  admitRequest,
  isExecution,
  isHealthCheck,
  isOnlooker,
  isPreflight,
  needsPass,
  preflightReply,
  runtimeAuthFailure,
  TokenGuard,
} from './route/access.ts';
import { SandboxDirectory } from './route/directory.ts';
import { routeRequest, type SandboxRoute } from './route/route.ts';
import { confineReply } from './route/shared-origin.ts';
import { isRuntimeAtAddress } from './upstream/address-check.ts';
import { createManagerProxy, type ManagerProxy } from './upstream/manager.ts';
import { SandboxClients } from './upstream/sandbox-client.ts';
import { UseReporter } from './use-reporter.ts';
import { retryWhileStarting, Waker } from './waker.ts';

/** Enough for a request that finds its sandbox moved, then about to pause, then paused. */
const MAX_ATTEMPTS = 5;

/** Whether a request is a call about a command or a terminal, or has the interpreter run code. */
const runsCommand = (route: SandboxRoute): boolean =>
  isExecution(route, route.port) ||
  (route.port === PORTS.sandbox.runtime && route.path.startsWith('/process.Process/'));

interface GatewayDeps {
  readonly keyring: Keyring;
  readonly directory: SandboxDirectory;
  readonly guard: TokenGuard;
  readonly clients: SandboxClients;
  readonly waker: Waker;
  readonly useReporter: UseReporter;
  readonly manager: ManagerProxy;
  readonly maxConnectionsPerSandbox: number;
  readonly consoleHost?: string;
}

/**
 * How one attempt ended. `again`: the sandbox has changed, and nothing of the request has been
 * sent.
 */
type Outcome = 'served' | 'again';

/**
 * Takes each request through the gateway: finds its sandbox, checks its tokens, wakes the sandbox
 * if it is paused, and forwards it.
 */
export class GatewayHandler {
  constructor(private readonly deps: GatewayDeps) {}

  get isReady(): boolean {
    return this.deps.guard.isReady;
  }

  async serve(exchange: Exchange): Promise<void> {
    const route = routeRequest(exchange.request, this.deps.consoleHost);
    if (route.to === 'manager') return this.deps.manager(exchange);
    exchange.isCommand = runsCommand(route);
    const { sharedOrigin } = route;
    if (sharedOrigin) exchange.filterHeaders = (headers) => confineReply(headers, sharedOrigin);

    for (let attempt = 1; ; attempt++) {
      const sandbox = await this.deps.directory.find(route, exchange);
      const outcome = await (stateOf(sandbox, Date.now()) === 'running'
        ? this.#forward(exchange, route, sandbox)
        : this.#wake(exchange, route, sandbox));
      if (outcome === 'served') return;
      if (attempt === MAX_ATTEMPTS) throw notAwake(idOf(sandbox));
    }
  }

  /** Checks a request for a running sandbox, and forwards it. */
  async #forward(exchange: Exchange, route: SandboxRoute, sandbox: Sandbox): Promise<Outcome> {
    const { keyring, directory, guard, clients, useReporter, maxConnectionsPerSandbox } = this.deps;
    const { port, path } = route;
    const to = { sandbox, port, keyring };
    const given = { ...exchange.request, path };
    await guard.check(given, to);
    const request = admitRequest(given, to, Date.now());
    const forward = async (): Promise<Outcome> => {
      if (!directory.stillRuns(sandbox)) return 'again';
      const client = clients.to(sandbox);
      if (client.openSharingLimit(port) >= maxConnectionsPerSandbox)
        throw tooManyForSandbox(client.id);
      try {
        await client.forward(exchange, request, port, { needsPass: needsPass(request, to) });
        return 'served';
      } catch (error) {
        // It may have been paused and resumed in another pod, with the watch behind on both.
        if (error instanceof SandboxMoved) await directory.reread(keyOf(sandbox));
        if (error instanceof SandboxMoved && !directory.stillRuns(sandbox)) return 'again';
        throw error;
      }
    };
    const policy = useReporter.autoPausePolicyOf(sandbox);
    const send =
      policy?.resume?.onIngressTraffic || sandbox.status?.moved
        ? () => retryWhileStarting(sandbox, forward)
        : forward;
    // The runtime counts requests to itself as use. They are reported too where an idle timeout
    // could otherwise pause the sandbox just ahead of them.
    const isUse =
      port !== PORTS.sandbox.runtime ||
      (policy?.pause?.whenIdle &&
        !isHealthCheck(request, port) &&
        !isOnlooker(request, port) &&
        !runtimeAuthFailure(request, to, Date.now()));
    return isUse ? useReporter.during(sandbox, send) : send();
  }

  /**
   * Checks a request for a paused sandbox, and holds it until that runs, if traffic may wake it or
   * it is being moved.
   */
  async #wake(
    exchange: Exchange,
    { port, path }: SandboxRoute,
    sandbox: Sandbox,
  ): Promise<Outcome> {
    const { keyring, guard, useReporter, waker } = this.deps;
    const rule = useReporter.autoPausePolicyOf(sandbox)?.resume?.onIngressTraffic;
    const mayWake =
      rule && lifecycleOf(sandbox).kind !== 'upgrading' && !isOnlooker(exchange.request, port);
    if (!mayWake && !isMoving(sandbox)) throw noSuchSandbox(idOf(sandbox));

    const to = { sandbox, port, keyring };
    const given = { ...exchange.request, path };
    await guard.check(given, to);
    const request = admitRequest(given, to, Date.now());
    // A runtime that is asleep cannot check the token, nor tell a browser that it may send one.
    const wakesRuntime = port === PORTS.sandbox.runtime && !isMoving(sandbox);
    if (wakesRuntime && runtimeAuthFailure(request, to, Date.now())) {
      if (!isPreflight(request)) throw mayNotWake(idOf(sandbox));
      await exchange.reply(preflightReply(request));
      return 'served';
    }
    await duringRequest(requestIdsOf(exchange), () => waker.hold(sandbox, rule, exchange.signal));
    return 'again';
  }
}

/**
 * Builds the gateway, whose watches run until `signal` fires. Resolves once it knows every Sandbox,
 * and `warmUp` is done.
 */
export async function startGateway(
  kube: Kube,
  keyring: Keyring,
  settings: GatewaySettings,
  signal: AbortSignal,
  warmUp?: WarmUp,
): Promise<GatewayHandler> {
  const [sandboxes, templates, issuer] = await Promise.all([
    new Store(kube, SANDBOXES).sync(signal),
    new Store(kube, SANDBOX_TEMPLATES).sync(signal),
    Issuer.watch(kube, settings, signal),
  ]);
  await warmUp?.(sandboxes);
  routesGauge.from((gauge) => gauge.set([...sandboxes.all()].length), signal);
  const directory = new SandboxDirectory(sandboxes, (key) => sandboxes.read(key), keyring);
  const reread = (key: Key) => directory.reread(key);
  return new GatewayHandler({
    keyring,
    directory,
    guard: new TokenGuard(trafficAuthority(issuer, signal).verifier, settings.REQUIRE_ACCESS_TOKEN),
    waker: new Waker(sandboxes, resumeThrough(settings.MANAGER_URL, keyring)),
    useReporter: new UseReporter({ keyring, sandboxes, templates, reread }),
    clients: new SandboxClients(sandboxes, (sandbox) => kube.get(PODS, keyOf(sandbox)), reread, {
      connectTimeoutMs: settings.CONNECT_TIMEOUT_SECONDS * 1000,
      recognize: (sandbox) => isRuntimeAtAddress(keyring, sandbox),
    }),
    manager: createManagerProxy(
      settings.MANAGER_URL,
      settings.SERVER_TLS_DIR ? certificateIn(settings.SERVER_TLS_DIR) : undefined,
    ),
    maxConnectionsPerSandbox: settings.MAX_CONNECTIONS_PER_SANDBOX,
    consoleHost: settings.CONSOLE_HOST,
  });
}
