// The routes of a terminal: its WebSocket, and the proofs that keep it open.
import { createHmac } from 'node:crypto';
import { WebSocketServer, type WebSocket } from 'ws';
import { z } from 'zod';
import { DomainError, messageOf } from '../../platform/errors.ts';
import { createRouter } from '../../platform/http/router.ts';
import { MAX_TERMINAL_MESSAGE_BYTES, type TerminalProof } from '../../protocol/api/inside.ts';
import { credentialOf, type ConsoleDeps, type ConsoleState } from '../state.ts';
import { UpstreamError } from '../upstream.ts';
import {
  INSIDE,
  requestAccess,
  runtimeClient,
  sandboxPathOf,
  type InsideContext,
} from './access.ts';
import { endTerminal, Shell, Size } from './shell.ts';

const TerminalQuery = Size.extend({
  user: z
    .string()
    .regex(/^[\w.-]{1,64}$/, "must be a user's name")
    .optional(),
});
const ProofQuery = z.object({ challenge: z.uuid() });

export function terminalRoutes(deps: ConsoleDeps) {
  const sockets = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    maxPayload: MAX_TERMINAL_MESSAGE_BYTES,
  });
  const proofOf = (ctx: InsideContext, challenge: string): string =>
    createHmac('sha256', deps.sessionSecret)
      .update(`terminal ${sandboxPathOf(ctx)} ${challenge}`)
      .digest('base64url');

  function accept(ctx: InsideContext, use: (socket: WebSocket) => void): void {
    ctx.respond = false;
    ctx.status = 101;
    // After an error, `ws` closes the socket itself.
    sockets.handleUpgrade(ctx.req, ctx.req.socket, Buffer.alloc(0), (socket) =>
      use(socket.on('error', () => {})),
    );
  }

  return createRouter<ConsoleState>()
    .get(`${INSIDE}/terminal`, async (ctx) => {
      credentialOf(ctx);
      const { user, ...size } = TerminalQuery.parse(ctx.query);
      if (ctx.get('Upgrade').toLowerCase() !== 'websocket')
        throw new DomainError('invalid', 'A terminal needs a WebSocket');
      try {
        const access = await requestAccess(deps, ctx, {
          purpose: 'shell',
          target: user && `as ${user}`,
        });
        const runtime = runtimeClient(deps, access, { isOnlooker: true, user });
        const prove = (challenge: string) => proofOf(ctx, challenge);
        accept(ctx, (socket) => void new Shell({ socket, runtime, size, proofOf: prove }).run());
      } catch (error) {
        // A browser does not tell its page why a handshake failed.
        if (!(error instanceof UpstreamError) || [401, 403, 404].includes(error.status))
          throw error;
        accept(ctx, (socket) => endTerminal(socket, messageOf(error)));
      }
    })
    .get(`${INSIDE}/terminal/proof`, async (ctx) => {
      const { challenge } = ProofQuery.parse(ctx.query);
      const { signal } = ctx.state;
      await deps.manager.json({ path: sandboxPathOf(ctx), headers: credentialOf(ctx), signal });
      ctx.body = { proof: proofOf(ctx, challenge) } satisfies TerminalProof;
    });
}
