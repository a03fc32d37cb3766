import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { spawnTied } from '../child.ts';
import {
  channelEndpoint,
  decodeMessage,
  encodeMessage,
  PROTOCOL_VERSION,
  type JupyterMessage,
  type KernelConnection,
} from '../jupyter/protocol.ts';
import { orderedSender, zeromq } from '../jupyter/zeromq.ts';
import { startBash } from './bash.ts';
import {
  endMarker,
  splitAtMarker,
  type Cell,
  type CellOutcome,
  type Evaluator,
} from './evaluator.ts';
import { startJava } from './java.ts';

/** Starts this bundle again, as the evaluator for JavaScript or TypeScript. */
function startJavaScript(secret: string, language: string): Evaluator {
  const node = [process.execPath, '--disable-warning=ExperimentalWarning'];
  const child = spawnTied([...node, import.meta.filename, 'evaluator', language, secret], {
    stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
  });
  return {
    process: child,
    async evaluate(cell) {
      child.send(cell);
      const [outcome] = (await once(child, 'message')) as [CellOutcome];
      return outcome;
    },
  };
}

function startEvaluator(language: string, secret: string, dir: string): Evaluator {
  if (language === 'bash') return startBash(secret, dir);
  if (language === 'java') return startJava(secret);
  return startJavaScript(secret, language);
}

type Publish = (type: string, content: object) => Promise<void>;
const STREAMS = ['stdout', 'stderr'] as const;
const LAST_OUTPUT_MS = 1000;
const NO_ENV = { env: {}, sandboxEnv: {} };

/** Publishes all that an evaluator prints, and ends this process the way that it ends. */
function forwardOutput(
  evaluator: Evaluator,
  secret: string,
  publish: Publish,
): Evaluator['evaluate'] {
  const ends = new EventEmitter();
  const forwarding = STREAMS.map(async (name) => {
    const chunks = evaluator.process[name]!.setEncoding('utf8');
    for await (const text of splitAtMarker(chunks, endMarker(secret))) {
      if (text === null) ends.emit(name);
      else await publish('stream', { name, text });
    }
  });

  evaluator.process.on('exit', async (code, signal) => {
    // A child in the background can hold the pipes open for ever.
    await Promise.race([Promise.all(forwarding), sleep(LAST_OUTPUT_MS)]);
    if (signal) process.removeAllListeners(signal).kill(process.pid, signal);
    process.exit(code ?? 1);
  });

  return async (cell) => {
    const printed = Promise.all(STREAMS.map((name) => once(ends, name)));
    const outcome = await evaluator.evaluate(cell);
    await printed;
    return outcome;
  };
}

/** A Jupyter kernel for JavaScript, TypeScript, Java or bash, with the requests that the server makes. */
export async function runKernel([language = '', connectionFile = '']: string[]): Promise<void> {
  const connection = JSON.parse(readFileSync(connectionFile, 'utf8')) as KernelConnection;
  const { key } = connection;
  const shell = new zeromq.Router();
  const iopub = new zeromq.Publisher({
    noDrop: true,
    sendHighWaterMark: 16,
    linger: LAST_OUTPUT_MS,
  });
  const broadcast = orderedSender(iopub);
  let parent: JupyterMessage | undefined;
  let count = 0;

  const publish: Publish = (type, content) =>
    broadcast(encodeMessage(key, { type, content, parent }));
  const secret = randomUUID();
  const evaluator = startEvaluator(language, secret, dirname(connectionFile));
  const evaluate = forwardOutput(evaluator, secret, publish);

  async function execute({ content, metadata }: JupyterMessage): Promise<object> {
    const { code } = JSON.parse(content.toString()) as { code: string };
    const { sandbar } = metadata as { sandbar?: Pick<Cell, 'env' | 'sandboxEnv'> };
    const execution_count = ++count;
    await publish('execute_input', { code, execution_count });
    const { text, error } = await evaluate({ ...NO_ENV, ...sandbar, number: count, code });
    if (error) await publish('error', error);
    if (text !== undefined) {
      const data = { 'text/plain': text };
      await publish('execute_result', { execution_count, data, metadata: {} });
    }
    return { status: error ? 'error' : 'ok', execution_count, ...error };
  }

  const info = {
    status: 'ok',
    protocol_version: PROTOCOL_VERSION,
    implementation: 'sandbar',
    language_info: { name: language },
  };

  // An interrupt goes to the whole process group, and is meant for the evaluator.
  process.on('SIGINT', () => {});
  // Nobody may take the kernel for warm before its evaluator is.
  await evaluate({ ...NO_ENV, number: 0, code: '' });
  await iopub.bind(channelEndpoint(connection, 'iopub'));
  await shell.bind(channelEndpoint(connection, 'shell'));

  for await (const frames of shell) {
    const request = decodeMessage(key, frames);
    if (request?.type !== 'execute_request' && request?.type !== 'kernel_info_request') continue;
    parent = request;
    await publish('status', { execution_state: 'busy' });
    const content = request.type === 'execute_request' ? await execute(request) : info;
    const type = request.type.replace('request', 'reply');
    await shell.send([...request.route, ...encodeMessage(key, { type, content, parent })]);
    await publish('status', { execution_state: 'idle' });
  }
}
