// Acting on one sandbox of a scope. An act on another's is recorded before it is begun.
import { z } from 'zod';
import { ANNOTATION } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { accessTokenOf, claimOf } from '../../domain/sandbox/claim-record.ts';
import { deadlineMsOf, timeoutAfterResume } from '../../domain/sandbox/deadlines.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import { shownStateOf } from '../../domain/sandbox/lifecycle.ts';
import {
  NO_OPERATOR_MARK,
  operatorMark,
  type OperatorAct,
} from '../../domain/sandbox/operator-mark.ts';
import { teamOfSandbox } from '../../domain/sandbox/owner-index.ts';
import { expectsRuntime } from '../../domain/sandbox/pod.ts';
import { requireLive } from '../../domain/sandbox/wait.ts';
import { hasTrafficToken } from '../../domain/tokens/traffic.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Patch } from '../../platform/kube/client.ts';
import { log } from '../../platform/telemetry/log.ts';
import {
  ACCESS_PURPOSES,
  MAX_TARGET_CHARS,
  type AuditAction,
  type RuntimeAccess,
} from '../../protocol/api/sandboxes.ts';
import { refuseUnread, timeoutRule, WAIT_MS } from '../e2b/fields.ts';
import type { ApiSettings } from '../e2b/router.ts';
import { killOwnSandbox, setSandboxTimeout } from '../use-cases/lifetime.ts';
import { connectSandbox, pauseSandbox, type ResumeDeps } from '../use-cases/pause.ts';
import { isAnothers, type AuditDeps } from './audit.ts';
import { newScopedRouter, type ScopedContext } from './scope.ts';
import { owningKeyOf, reachOf, readScopedSandbox, uniqueIdOf } from './scoped-sandboxes.ts';

const seconds = z.int().min(0);
const Pause = z.looseObject({ memory: z.boolean().nullish() });
const Resume = z.looseObject({
  timeout: z.int().min(1, 'must be above 0, or the sandbox would time out at once').nullish(),
  memory: z.boolean().nullish(),
});
const SetTimeout = z.looseObject({ timeout: seconds });
const Access = z.looseObject({
  purpose: z.enum(ACCESS_PURPOSES),
  target: z.string().max(MAX_TARGET_CHARS).optional(),
});

export interface SandboxActDeps extends ResumeDeps, AuditDeps, ApiSettings {}

type ActContext = ScopedContext<'/:id'>;

const conflict = (sandbox: Sandbox, problem: string) =>
  new DomainError('conflict', `Sandbox '${idOf(sandbox)}' ${problem}`);

/** Throws unless commands and files can work in a sandbox now. */
function requireRuntime(sandbox: Sandbox): void {
  const state = shownStateOf(sandbox, Date.now());
  if (state === 'paused') throw conflict(sandbox, 'is paused. Resume it first');
  if (state !== 'running') throw conflict(sandbox, 'is not running yet');
  if (sandbox.spec.template && !expectsRuntime(sandbox)) {
    throw conflict(sandbox, 'has no runtime for commands and files');
  }
}

/** Pause, resume, timeout, kill, and access to the runtime. */
export function sandboxActRoutes(deps: SandboxActDeps) {
  const { sandboxes, keyring, audit, domains, tls } = deps;
  const timeoutMs = timeoutRule(deps.maxTimeoutSeconds);

  async function findLive({ state, params }: ActContext): Promise<Sandbox> {
    const sandbox = await readScopedSandbox(deps, state.scope, params.id);
    return requireLive(sandboxes, sandbox, sandbox);
  }

  /** Records an act, and gives the ID to do it to. */
  async function record(ctx: ActContext, sandbox: Sandbox, action: AuditAction, target?: string) {
    const sandboxId = uniqueIdOf(deps, sandbox);
    const whose = { team: teamOfSandbox(sandbox), ownerId: owningKeyOf(sandbox) };
    await audit.record(ctx.state, { action, target, sandboxId, ...whose });
    return sandboxId;
  }

  /** Does an act. On another key's sandbox it leaves a mark first, for the event that its owner gets. */
  async function tellingOwner(
    { state }: ActContext,
    sandbox: Sandbox,
    act: OperatorAct,
    work: () => Promise<void>,
  ): Promise<void> {
    const ownerId = owningKeyOf(sandbox);
    if (!ownerId || !isAnothers(state, ownerId)) return work();
    const mark = (patch: Patch<Sandbox>) =>
      sandboxes
        .update(sandbox, () => patch)
        .catch((err: unknown) => log.warn({ err }, "Cannot mark an operator's act"));
    await mark(operatorMark(sandbox, act));
    await work().catch(async (error: unknown) => {
      await mark(NO_OPERATOR_MARK);
      throw error;
    });
  }

  return newScopedRouter()
    .post('/sandboxes/:id/pause', async (ctx) => {
      const { memory, ...unread } = Pause.parse(ctx.request.body);
      refuseUnread(unread);
      const target = memory === false ? 'without its memory' : undefined;
      const sandbox = await findLive(ctx);
      const id = await record(ctx, sandbox, 'pause', target);
      const request = { memory: memory ?? true, notesTimeLeft: true, waitMs: WAIT_MS };
      await tellingOwner(ctx, sandbox, 'pause', () =>
        pauseSandbox(deps, reachOf(ctx.state.scope), id, request),
      );
      ctx.status = 204;
    })
    .post('/sandboxes/:id/resume', async (ctx) => {
      const { scope, key, signal } = ctx.state;
      const { timeout, memory, ...unread } = Resume.parse(ctx.request.body);
      refuseUnread(unread);
      const askedMs = timeout == null ? undefined : timeoutMs(timeout, 0);
      const sandbox = await findLive(ctx);
      const target = memory === false ? 'without its memory' : undefined;
      const id = await record(ctx, sandbox, 'resume', target);
      const request = {
        timeoutMs: askedMs ?? timeoutAfterResume(sandbox),
        memory: memory ?? true,
        waitMs: WAIT_MS,
        reach: reachOf(scope),
      } as const;
      await connectSandbox(deps, key, id, request, signal);
      ctx.status = 204;
    })
    .post('/sandboxes/:id/timeout', async (ctx) => {
      const { timeout, ...unread } = SetTimeout.parse(ctx.request.body);
      refuseUnread(unread);
      const request = { timeoutMs: timeoutMs(timeout, 0), onlyLonger: false };
      const sandbox = await findLive(ctx);
      if (deadlineMsOf(sandbox) === Infinity) throw conflict(sandbox, 'never times out');
      const id = await record(ctx, sandbox, 'timeout', `${timeout} s`);
      await setSandboxTimeout(deps, reachOf(ctx.state.scope), id, request);
      ctx.status = 204;
    })
    .delete('/sandboxes/:id', async (ctx) => {
      const { scope } = ctx.state;
      const sandbox = await readScopedSandbox(deps, scope, ctx.params.id);
      const id = await record(ctx, sandbox, 'kill');
      await tellingOwner(ctx, sandbox, 'kill', () => killOwnSandbox(deps, reachOf(scope), id));
      ctx.status = 204;
    })
    .post('/sandboxes/:id/access', async (ctx) => {
      const { purpose, target, ...unread } = Access.parse(ctx.request.body);
      refuseUnread(unread);
      const sandbox = await findLive(ctx);
      requireRuntime(sandbox);
      ctx.body = {
        id: await record(ctx, sandbox, purpose, target),
        uid: sandbox.metadata.uid,
        accessToken:
          accessTokenOf(keyring, sandbox) ?? sandbox.metadata.annotations?.[ANNOTATION.accessToken],
        portsNeedToken: hasTrafficToken(sandbox),
        exposesLoopback: !claimOf(sandbox)?.hidesLoopback,
        domain: domains[0]!,
        tls,
      } satisfies RuntimeAccess;
    });
}
