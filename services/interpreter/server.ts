import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { createServer, get, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import Koa, { type Middleware } from 'koa';
import * as z from 'zod';
import { PORTS } from '../../crds/ports.ts';
import { jsonBody } from '../platform/http/json-body.ts';
import { createLimitedServer } from '../platform/http/listeners.ts';
import { createRouter } from '../platform/http/router.ts';
import { LISTENERS } from '../protocol/listeners.ts';
import { CodeContexts, DEFAULT_CWD, type CodeContext } from './contexts.ts';
import { EnvVariables } from './env.ts';
import { InterpreterError, type InterpreterErrorCode } from './errors.ts';
import { streamEvents } from './events.ts';
import { CONNECTIONS_DIR } from './jupyter/protocol.ts';
import { INTERPRETER_LIMITS } from './limits.ts';

const TIMEOUT_MS = 10_000;

async function getEnvs(accessToken: string) {
  const request = get(`http://127.0.0.1:${PORTS.sandbox.runtime}/envs`, {
    headers: accessToken ? { 'X-Access-Token': accessToken } : {},
    agent: false,
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  return { status: response.statusCode, body: await text(response) };
}

/**
 * Asks the runtime for the sandbox's variables. That also checks the caller's access token, or the
 * pass that the gateway has put in its place.
 */
async function readSandboxEnv(accessToken: string): Promise<EnvVariables> {
  const unavailable = (cause: string) =>
    new InterpreterError('unavailable', `The runtime could not check the access token: ${cause}`);

  const { status, body } = await getEnvs(accessToken).catch((error: Error) => {
    throw unavailable(error.message);
  });
  if (status === 401) {
    throw new InterpreterError(
      'unauthorized',
      "Running code needs the sandbox's access token in X-Access-Token",
    );
  }
  if (status !== 200) throw unavailable(`it answered ${status}`);
  return JSON.parse(body) as EnvVariables;
}

// The Python SDK sends null for what its caller left out.
const NewExecution = z
  .object({
    code: z.string(),
    context_id: z.string().nullish(),
    language: z.string().nullish(),
    env_vars: EnvVariables.nullish(),
  })
  .refine((body) => !(body.context_id && body.language), 'Give context_id or language, not both');

const NewContext = z.object({ language: z.string().nullish(), cwd: z.string().nullish() });

const STATUS: Record<InterpreterErrorCode, number> = {
  invalid: 400,
  unauthorized: 401,
  notFound: 404,
  tooLarge: 413,
  tooMany: 429,
  kernelEnded: 500,
  unavailable: 503,
};

const handleErrors: Middleware = (ctx, next) =>
  next().catch((error: unknown) => {
    if (error instanceof InterpreterError) ctx.status = STATUS[error.code];
    else if (error instanceof z.ZodError) ctx.status = 400;
    else throw error;
    ctx.type = 'text';
    ctx.body = error instanceof z.ZodError ? z.prettifyError(error) : error.message;
  });

const json = (bytes: number): Middleware =>
  jsonBody(
    { kibibytes: bytes / 1024 },
    (message, status) => new InterpreterError(status === 413 ? 'tooLarge' : 'invalid', message),
  );

const authorize: Middleware<{ sandboxEnv: EnvVariables }> = async (ctx, next) => {
  ctx.state.sandboxEnv = await readSandboxEnv(ctx.get('X-Access-Token'));
  await next();
};

const presentContext = ({ id, language, cwd }: CodeContext) => ({ id, language, cwd });

const executionRoutes = (contexts: CodeContexts) =>
  createRouter<{ sandboxEnv: EnvVariables }>().post(
    '/execute',
    authorize,
    json(INTERPRETER_LIMITS.requestBytes),
    async (ctx) => {
      const { code, context_id, language, env_vars } = NewExecution.parse(ctx.request.body);
      const context = context_id
        ? contexts.get(context_id)
        : await contexts.default(language || 'python');
      const run = await context.prepare({ code, env: env_vars ?? {}, ...ctx.state });
      ctx.respond = false;
      await streamEvents(ctx.res, run);
    },
  );

// The SDKs send no access token on these routes, so the gateway guards them with another. They are
// open inside the sandbox, and none of them starts a process or runs code.
const contextRoutes = (contexts: CodeContexts) =>
  createRouter()
    .get('/contexts', (ctx) => {
      ctx.body = contexts.list().map(presentContext);
    })
    .post('/contexts', json(16 * 1024), async (ctx) => {
      const { language, cwd } = NewContext.parse(ctx.request.body);
      ctx.body = presentContext(await contexts.create(language || 'python', cwd || DEFAULT_CWD));
    })
    .post('/contexts/:id/restart', (ctx) => {
      contexts.get(ctx.params.id).restart();
      ctx.status = 200;
    })
    .delete('/contexts/:id', (ctx) => {
      contexts.remove(ctx.params.id);
      ctx.status = 200;
    });

/**
 * The interpreter's API. Requests wait for `warming`, so `/health` means ready, and a pool with no
 * probe fails none.
 */
export function createApp(contexts: CodeContexts, warming: Promise<void>) {
  const health = createRouter().get('/health', (ctx) => {
    ctx.status = 200;
  });
  const execution = executionRoutes(contexts);
  const app = new Koa<{ sandboxEnv: EnvVariables }>()
    .use((_, next) => warming.then(next))
    .use(handleErrors)
    .use(health.routes())
    .use(execution.routes())
    .use(contextRoutes(contexts).routes())
    // It goes by the routes of all three that matched the path.
    .use(execution.allowedMethods());
  // Hanging up is how a caller interrupts code, and no fault.
  return app.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'ECONNRESET' && error.code !== 'EPIPE') app.onerror(error);
  });
}

const WARM_LANGUAGES = ['python', 'javascript'];

/** Clears what an earlier server left, and starts the default kernels before any caller comes. */
async function warmUp(contexts: CodeContexts): Promise<void> {
  await rm(CONNECTIONS_DIR, { recursive: true, force: true });
  const warm = [];
  for (const language of WARM_LANGUAGES) warm.push(await contexts.default(language));
  await Promise.all(warm.map((context) => context.warmUp()));
}

/**
 * Runs the server. `lastStatus` is the exit status of the server before this one, from
 * image/files/supervise.sh.
 */
export async function serveInterpreter([lastStatus]: string[]): Promise<void> {
  const contexts = new CodeContexts(lastStatus && `its server exited with status ${lastStatus}`);
  const warming = warmUp(contexts);
  const app = createApp(contexts, warming).callback();
  createLimitedServer(LISTENERS.interpreter, (options) => createServer(options, app)).listen(
    PORTS.sandbox.interpreter,
  );
  await warming;
}
