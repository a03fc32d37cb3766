// Reaching a sandbox's other ports through its runtime. protocol/runtime/tunnel.ts has the protocol.
import { once } from 'node:events';
import { Agent } from 'node:http';
import { connect, type TLSSocket } from 'node:tls';
import { PORTS } from '../../../crds/ports.ts';
import { within } from '../../platform/async/deadline.ts';
import { TUNNEL_ANSWER, tunnelProtocol } from '../../protocol/runtime/tunnel.ts';
import type { PodInfo } from './pod.ts';
import {
  callSandbox,
  sandboxAddress,
  type SandboxCall,
  type SandboxReply,
} from './runtime-client.ts';

/** Waits until a runtime has joined the connection to the port that it was asked for. Fails as a dial would. */
export async function awaitTunnel(
  socket: TLSSocket,
  signal: AbortSignal,
  timeoutMs: number,
): Promise<void> {
  try {
    await within(timeoutMs, once(socket, 'readable', { signal }));
    const answer = (socket.read(1) as Buffer | null)?.[0];
    if (answer === TUNNEL_ANSWER.open) return;
    const code = answer === TUNNEL_ANSWER.refused ? 'ECONNREFUSED' : undefined;
    throw Object.assign(new Error(code ? 'the port is not open' : 'The runtime opened no tunnel'), {
      code,
    });
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** One HTTP call to any port of a sandbox. It goes through the runtime if it can, and so reaches a server on loopback too. */
export async function callPort(
  pod: PodInfo,
  call: Omit<SandboxCall, 'ip' | 'tls' | 'agent'>,
): Promise<SandboxReply> {
  const { port, timeoutMs } = call;
  const direct = { ...call, ...sandboxAddress(pod, port) };
  const runtime = sandboxAddress(pod);
  if (!runtime.tls || port === PORTS.sandbox.runtime) return callSandbox(direct);

  const target = { host: runtime.ip, port: runtime.port, ALPNProtocols: [tunnelProtocol(port)] };
  const socket = connect({ ...runtime.tls, ...target }).on('error', () => {});
  try {
    const signal = AbortSignal.timeout(timeoutMs);
    await once(socket, 'secureConnect', { signal });
    // A runtime from before there were tunnels.
    if (!socket.alpnProtocol) return await callSandbox(direct);
    await awaitTunnel(socket, signal, timeoutMs);
    const agent = Object.assign(new Agent(), { createConnection: () => socket });
    return await callSandbox({ ...direct, agent });
  } finally {
    socket.destroy();
  }
}
