import type { RequestListener } from 'node:http';
import { ConnectError, createContextValues, type Interceptor } from '@connectrpc/connect';
import { connectNodeAdapter } from '@connectrpc/connect-node';
import { Filesystem } from '../../protocol/proto/gen/filesystem_pb.ts';
import { Process } from '../../protocol/proto/gen/process_pb.ts';
import { toRuntimeError } from '../errors.ts';
import { filesystemService } from '../files/service.ts';
import { RUNTIME_LIMITS } from '../limits.ts';
import { processService } from '../process/service.ts';
import type { Runtime } from '../runtime.ts';
import { WIRE_STATUS } from './exchange.ts';
import { CONNECTION } from './receipts.ts';

/** Whether a path belongs to one of the two Connect services. */
export const isRpc = (path: string) =>
  [Process, Filesystem].some(({ typeName }) => path.startsWith(`/${typeName}/`));

function rethrow(error: unknown): never {
  if (error instanceof ConnectError) throw error;
  const { code, message } = toRuntimeError(error);
  throw new ConnectError(message, WIRE_STATUS[code].rpc);
}

async function* guarded<T>(messages: AsyncIterable<T>): AsyncIterable<T> {
  try {
    yield* messages;
  } catch (error) {
    rethrow(error);
  }
}

const presentErrors: Interceptor = (next) => async (request) => {
  const response = await next(request).catch(rethrow);
  return response.stream ? { ...response, message: guarded(response.message) } : response;
};

/** Serves the process and filesystem services, in both of Connect's codecs. */
export function rpcHandler(runtime: Runtime): RequestListener {
  const adapter = connectNodeAdapter({
    routes: (router) =>
      router
        .service(Process, processService(runtime))
        .service(Filesystem, filesystemService(runtime)),
    interceptors: [presentErrors],
    contextValues: ({ socket }) => createContextValues().set(CONNECTION, socket),
    grpc: false,
    grpcWeb: false,
    // Replies are never compressed: it would cost the sandbox's own CPU.
    compressMinBytes: Infinity,
    readMaxBytes: RUNTIME_LIMITS.rpcMessageBytes,
    maxTimeoutMs: RUNTIME_LIMITS.timeoutMs,
    fallback({ url }, response) {
      response.writeHead(404, { 'content-type': 'application/json' });
      response.end(JSON.stringify({ code: 'unimplemented', message: `there is no method ${url}` }));
    },
  });
  return (request, response) => {
    // To E2B's envd this means no deadline; to Connect, one that has passed.
    if (request.headers['connect-timeout-ms'] === '0') delete request.headers['connect-timeout-ms'];
    adapter(request, response);
  };
}
