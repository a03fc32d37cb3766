// A sandbox's processes and open ports, as its runtime reports them.
import { z } from 'zod';
import { FailedReply, type GatewayClient } from '../../domain/sandbox/gateway-client.ts';
import { DomainError } from '../../platform/errors.ts';
import { createRouter } from '../../platform/http/router.ts';
import type { OpenPorts, ProcessListing } from '../../protocol/api/inside.ts';
import {
  INSPECTION_LIMITS,
  PORTS_PATH,
  PROCESSES_PATH,
  SIGNAL_PATH,
} from '../../protocol/runtime/inspection.ts';
import type { ConsoleDeps, ConsoleState } from '../state.ts';
import { INSIDE, visitSandbox } from './access.ts';

/** It has room for a full listing of processes whose every byte needs an escape. */
const MAX_REPLY_BYTES = 2 * 2 ** 20;

const count = z.int().min(0);
const text = (most: number) => z.string().transform((each) => each.slice(0, most));

/** The length is checked before any item, or a flood of wrong ones would each cost an error. */
const listOf = <Item extends z.ZodType>(item: Item, most: number) =>
  z.custom<unknown>((items) => Array.isArray(items) && items.length <= most).pipe(z.array(item));

const Processes = z.object({
  items: listOf(
    z.object({
      pid: count,
      startTicks: count,
      user: text(64),
      command: text(INSPECTION_LIMITS.commandBytes),
      cpuMillicores: count,
      memoryBytes: count,
      isSystem: z.boolean(),
      isMain: z.boolean(),
    }),
    INSPECTION_LIMITS.processes,
  ),
  total: count,
});

const Ports = z.object({
  items: listOf(
    z.object({
      port: z.int().min(1).max(65_535),
      addresses: listOf(text(45), INSPECTION_LIMITS.addressesPerPort),
      isLoopbackOnly: z.boolean(),
      user: text(64),
    }),
    INSPECTION_LIMITS.ports,
  ),
  total: count,
});

const SignalQuery = z.object({
  pid: z.coerce.number().int().min(1),
  startTicks: z.coerce.number().int().min(0),
  signal: z.enum(['SIGTERM', 'SIGKILL']),
});

function readListing(runtime: GatewayClient, route: string, signal: AbortSignal) {
  return runtime.get(route, MAX_REPLY_BYTES, signal).catch((error: unknown) => {
    if (!(error instanceof FailedReply && error.status === 404)) throw error;
    throw new DomainError(
      'unsupported',
      `This sandbox's runtime cannot list ${route.slice(1)}. It is from an older Sandbar, or is the image's own envd. The terminal and files still work`,
    );
  });
}

export const inspectionRoutes = (deps: ConsoleDeps) =>
  createRouter<ConsoleState>()
    .get(`${INSIDE}/processes`, async (ctx) => {
      ctx.body = await visitSandbox(
        deps,
        ctx,
        { purpose: 'processes' },
        async ({ runtime, signal }): Promise<ProcessListing> =>
          Processes.parse(await readListing(runtime, PROCESSES_PATH, signal)),
      );
    })
    .delete(`${INSIDE}/processes`, async (ctx) => {
      const request = SignalQuery.parse(ctx.query);
      const target = `${request.signal} to PID ${request.pid}`;
      await visitSandbox(deps, ctx, { purpose: 'kill-process', target }, ({ runtime, signal }) =>
        runtime.post(SIGNAL_PATH, request, signal),
      );
      ctx.status = 204;
    })
    .get(`${INSIDE}/ports`, async (ctx) => {
      ctx.body = await visitSandbox(
        deps,
        ctx,
        { purpose: 'ports' },
        async ({ runtime, access, signal }): Promise<OpenPorts> => {
          const { id, domain, tls, portsNeedToken, exposesLoopback } = access;
          const { items, total } = Ports.parse(await readListing(runtime, PORTS_PATH, signal));
          const urlOf = (port: number) => `${tls ? 'https' : 'http'}://${port}-${id}.${domain}`;
          const linked = items.map((item) => ({ ...item, url: urlOf(item.port) }));
          return { items: linked, total, portsNeedToken, exposesLoopback };
        },
      );
    });
