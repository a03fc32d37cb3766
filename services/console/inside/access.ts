// The way into a sandbox for one request: the manager says whether its session may, and gives the token.
import { Code, ConnectError } from '@connectrpc/connect';
import { z } from 'zod';
import { FailedReply, GatewayClient } from '../../domain/sandbox/gateway-client.ts';
import { DomainError, messageOf, type ErrorCode } from '../../platform/errors.ts';
import type { RouteContext } from '../../platform/http/router.ts';
import type { AccessPurpose, AccessRequest, RuntimeAccess } from '../../protocol/api/sandboxes.ts';
import { MAX_COMMAND_MESSAGE_BYTES } from '../../protocol/runtime/receipts.ts';
import { credentialOf, type ConsoleDeps, type ConsoleState } from '../state.ts';

export const INSIDE = '/inside/:scope/:id';

export type InsideContext = RouteContext<ConsoleState, typeof INSIDE>;

const Params = z.object({
  scope: z.enum(['team', 'admin']),
  id: z.string().regex(/^[a-z\d][a-z\d.-]{0,317}$/, "must be a sandbox's ID"),
});

/** The manager's path of the sandbox that a request names. */
export function sandboxPathOf({ params }: InsideContext): string {
  const { scope, id } = Params.parse(params);
  return `/${scope}/sandboxes/${id}`;
}

/** The purposes that only look, and so must not keep a sandbox awake. */
const LOOKING: readonly AccessPurpose[] = ['files', 'processes', 'ports'];

/** Asks the manager for access. Nothing is kept, so a deleted key's next request is refused. */
export function requestAccess({ manager }: ConsoleDeps, ctx: InsideContext, body: AccessRequest) {
  return manager.json<RuntimeAccess>({
    method: 'POST',
    path: `${sandboxPathOf(ctx)}/access`,
    headers: credentialOf(ctx),
    body,
    signal: ctx.state.signal,
  });
}

/** A client of the runtime of a sandbox to which the manager has given access. */
export const runtimeClient = (
  { gateway }: ConsoleDeps,
  { id, accessToken }: RuntimeAccess,
  options: { readonly isOnlooker: boolean; readonly user?: string },
): GatewayClient =>
  new GatewayClient({
    ...options,
    gateway: gateway.origin,
    dispatcher: gateway.dispatcher,
    tls: gateway.tls,
    id,
    token: accessToken,
    maxMessageBytes: MAX_COMMAND_MESSAGE_BYTES,
  });

/** How long a sandbox has to answer, unless it is moving a file or removing a folder. */
const ANSWER_MS = 30_000;

/** One request's stay in a sandbox. */
interface Visit {
  readonly runtime: GatewayClient;
  readonly access: RuntimeAccess;
  /** Fires when the browser hangs up, or the sandbox has taken too long. */
  readonly signal: AbortSignal;
}

/** Runs `work` in the request's sandbox. Whatever that throws is taken to be the sandbox's doing. */
export async function visitSandbox<T>(
  deps: ConsoleDeps,
  ctx: InsideContext,
  request: AccessRequest,
  work: (visit: Visit) => Promise<T>,
): Promise<T> {
  const access = await requestAccess(deps, ctx, request);
  const runtime = runtimeClient(deps, access, { isOnlooker: LOOKING.includes(request.purpose) });
  const late = AbortSignal.timeout(ANSWER_MS);
  try {
    return await work({ runtime, access, signal: AbortSignal.any([ctx.state.signal, late]) });
  } catch (error) {
    const isLate =
      late.aborted && (error === late.reason || (error as Error).cause === late.reason);
    throw isLate
      ? new DomainError('unreachable', `The sandbox did not answer within ${ANSWER_MS / 1000} s`)
      : asSandboxFailure(error);
  }
}

const MAX_MESSAGE_CHARS = 500;

// A sandbox's 401 is not among these, since a page takes that status for the end of its session.
const BY_STATUS: Partial<Record<number, ErrorCode>> = {
  400: 'invalid',
  403: 'forbidden',
  404: 'notFound',
  409: 'conflict',
};
const BY_RPC_CODE: Partial<Record<Code, ErrorCode>> = {
  [Code.InvalidArgument]: 'invalid',
  [Code.PermissionDenied]: 'forbidden',
  [Code.NotFound]: 'notFound',
  [Code.AlreadyExists]: 'conflict',
};

/** A failed call into a sandbox, with a short message that says whose words it holds. */
export function asSandboxFailure(error: unknown): DomainError {
  if (error instanceof DomainError) return error;
  if (error instanceof z.ZodError || error instanceof SyntaxError)
    return new DomainError('unreachable', "The sandbox's reply makes no sense");
  const isRpc = error instanceof ConnectError;
  const code = isRpc
    ? BY_RPC_CODE[error.code]
    : error instanceof FailedReply
      ? BY_STATUS[error.status]
      : undefined;
  const cause = (isRpc ? error.rawMessage : messageOf(error)).slice(0, MAX_MESSAGE_CHARS);
  return new DomainError(
    code ?? 'unreachable',
    `${code ? 'The sandbox says' : 'The call into the sandbox failed'}: ${cause}`,
  );
}
