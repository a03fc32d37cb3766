import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type Server } from 'node:https';
import type { ListenOptions } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import Koa, { type Context, type Middleware } from 'koa';
import Router from 'koa-router';
import { z } from 'zod';
import { NAMES, TLS_NAMES } from '../../crds/names.ts';
import { hasPeerName, ownTls, requiredTls } from '../platform/crypto/mutual-tls.ts';
import { followRenewals } from '../platform/crypto/tls-files.ts';
import { describeIssues, DomainError, messageOf } from '../platform/errors.ts';
import { jsonBody } from '../platform/http/json-body.ts';
import { createLimitedServer } from '../platform/http/listeners.ts';
import { log } from '../platform/telemetry/log.ts';
import { withCallersIds } from '../platform/telemetry/request.ts';
import { publicKeyOf, tlsIdentity } from '../protocol/agent/identity.ts';
import {
  NODE_VERBS,
  nodeVerbPath,
  verbPath,
  VERBS,
  type NodeVerb,
  type PodVerb,
  type Verb,
  type VerbReply,
  type VerbRequest,
  type VerbResponse,
} from '../protocol/agent/verbs.ts';
import { LISTENERS } from '../protocol/listeners.ts';
import { measureOperation } from './metrics.ts';
import type { RuntimeVolume } from './runtime-volume/volumes.ts';

/** How long a restore waits for the kubelet to publish its pod's volume. */
const VOLUME_WAIT_MS = 30_000;
const VOLUME_POLL_MS = 25;

/** Acts on one sandbox. `signal` fires when the caller hangs up. */
type VerbHandler<V extends Verb, Target = RuntimeVolume> = (
  target: Target,
  request: VerbRequest<V>,
  signal: AbortSignal,
) => Promise<VerbReply<V>>;

/** The verbs that are operations on a sandbox. `grant` only waits beside one. */
type Operation = Exclude<PodVerb, 'grant'>;
type OperationHandlers = { readonly [V in Operation]: VerbHandler<V> };

type NodeHandlers = {
  readonly [V in NodeVerb]: (request: VerbRequest<V>) => Promise<VerbReply<V>>;
};

/** A handler for every verb of the protocol. That of `grant` gets the pod's UID, since its volume may be yet to come. */
export type VerbHandlers = OperationHandlers &
  NodeHandlers & {
    readonly grant: VerbHandler<'grant', string>;
  };

interface ControlServerDeps {
  /** The public keys of the control plane. */
  readonly trustedKeys: () => readonly string[];
  readonly volumeOf: (podUid: string, container: string) => RuntimeVolume | undefined;
  readonly verbs: VerbHandlers;
}

const errors: Middleware = (ctx, next) =>
  next().catch((err: unknown) => {
    const error = err instanceof z.ZodError ? new DomainError('invalid', describeIssues(err)) : err;
    const code = error instanceof DomainError ? error.code : undefined;
    if (!code && ctx.writable) log.error({ err, path: ctx.path }, 'A call failed');
    ctx.status = code ? 400 : 500;
    ctx.body = { code, message: messageOf(error) } satisfies VerbResponse;
  });

/**
 * Why a caller is not the control plane, if it is not. The handshake proves that it holds its key,
 * so no request can be replayed or relayed.
 */
function problemWith(
  socket: TLSSocket,
  trustedKeys: ControlServerDeps['trustedKeys'],
): string | undefined {
  if (ownTls() && hasPeerName(socket, [TLS_NAMES.controller, TLS_NAMES.manager])) return undefined;
  if (requiredTls()) return "the caller's certificate is not the controller's or a manager's";
  const key = socket.getPeerX509Certificate()?.publicKey;
  const isKnown = key && trustedKeys().includes(publicKeyOf(key));
  return isKnown ? undefined : `the caller's key is not in the ConfigMap ${NAMES.controlKeys}`;
}

const authenticate =
  (trustedKeys: ControlServerDeps['trustedKeys']): Middleware =>
  (ctx, next) => {
    const problem = problemWith(ctx.socket as TLSSocket, trustedKeys);
    if (!problem) return next();
    ctx.set('connection', 'close');
    throw new DomainError('unauthorized', problem);
  };

/** Fires when the caller hangs up before it has its answer. */
function hangUpOf({ res }: Pick<Context, 'res'>): AbortSignal {
  const hangUp = new AbortController();
  res.once('close', () => {
    if (!res.writableEnded) hangUp.abort(new Error('the caller hung up'));
  });
  return hangUp.signal;
}

async function awaitVolume(
  find: () => RuntimeVolume | undefined,
  waitMs: number,
  signal: AbortSignal,
): Promise<RuntimeVolume | undefined> {
  for (
    const deadline = performance.now() + waitMs;
    ;
    await sleep(VOLUME_POLL_MS, null, { signal })
  ) {
    const volume = find();
    if (volume || performance.now() >= deadline) return volume;
  }
}

/** Serves the verbs to the control plane, over TLS. */
export async function serveControl(
  listen: ListenOptions,
  { trustedKeys, volumeOf, verbs }: ControlServerDeps,
): Promise<Server> {
  const router = new Router();
  const {
    grant,
    describeNode,
    measureSandboxes,
    readings,
    collectReadings,
    cancelSave,
    forgetState,
    ...rest
  } = verbs;
  const operations: OperationHandlers = rest;
  function route<V extends Operation>(verb: V): void {
    const { wireName, request } = VERBS[verb];
    const handle: VerbHandler<V> = operations[verb];
    router.post(verbPath(':uid', ':container', verb), async (ctx) => {
      const { uid, container } = ctx.params as { uid: string; container: string };
      const signal = hangUpOf(ctx);
      const waitMs = verb === 'restore' ? VOLUME_WAIT_MS : 0;
      const volume = await awaitVolume(() => volumeOf(uid, container), waitMs, signal);
      if (!volume) throw new DomainError('notFound', `pod ${uid} is not a sandbox on this node`);
      const work = () => handle(volume, request.parse(ctx.request.body) as VerbRequest<V>, signal);
      ctx.body = {
        result: await measureOperation(wireName, work, signal),
      } satisfies VerbResponse;
    });
  }
  for (const verb of Object.keys(operations) as Operation[]) route(verb);
  router.post(verbPath(':uid', ':container', 'grant'), async (ctx) => {
    const request = VERBS.grant.request.parse(ctx.request.body);
    ctx.body = {
      result: await grant(ctx.params.uid!, request, hangUpOf(ctx)),
    } satisfies VerbResponse;
  });
  const ofNode: NodeHandlers = {
    describeNode,
    measureSandboxes,
    readings,
    collectReadings,
    cancelSave,
    forgetState,
  };
  function routeToNode<V extends NodeVerb>(verb: V): void {
    router.post(nodeVerbPath(verb), async (ctx) => {
      const request = VERBS[verb].request.parse(ctx.request.body) as VerbRequest<V>;
      ctx.body = { result: await ofNode[verb](request) } satisfies VerbResponse;
    });
  }
  for (const verb of NODE_VERBS) routeToNode(verb);

  const app = new Koa()
    .use(withCallersIds)
    .use(errors)
    .use(authenticate(trustedKeys))
    .use(jsonBody({ kibibytes: 1024 }, (message) => new DomainError('invalid', message)))
    .use(router.routes())
    .use(() => {
      throw new DomainError('unsupported', 'this version of the node agent has no such call');
    });

  const own = {
    ...(ownTls() ?? (await tlsIdentity(generateKeyPairSync('ed25519').privateKey))),
    minVersion: 'TLSv1.3' as const,
    requestCert: true,
    rejectUnauthorized: false,
    // Notices a caller whose node died during a long call.
    keepAlive: true,
    keepAliveInitialDelay: 10_000,
  };
  const server = createLimitedServer(LISTENERS.control, (options) =>
    createServer({ ...options, ...own }, app.callback()),
  );
  followRenewals(server, ownTls);
  await once(server.listen(listen), 'listening');
  return server;
}
