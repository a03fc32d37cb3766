import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Duplex } from 'node:stream';
import { spawnTied } from '../child.ts';
import type { EnvVariables } from '../env.ts';
import type { Cell, CellOutcome, Evaluator } from './evaluator.ts';

const JAVA = [
  '/usr/lib/jvm/default/bin/java',
  // The default, a quarter of the sandbox's memory, is meant for machines that are shared.
  '-XX:MaxRAMPercentage=60',
  '-XX:+UseSerialGC',
  // Java has no API that sets a variable, so the evaluator reaches past it.
  '--add-opens=java.base/java.io=ALL-UNNAMED',
  '--add-opens=java.base/java.util=ALL-UNNAMED',
  '--enable-native-access=ALL-UNNAMED',
  '--enable-preview',
  '--source=21',
];

const entriesOf = (env: EnvVariables): string =>
  Object.entries(env)
    .map(([name, value]) => `${name}=${value}`)
    .join('\0');

/**
 * Starts Evaluator.java. On its descriptor 3, each request and each answer is a line of base64
 * fields. A request is the code, the sandbox's variables and the cell's. An answer is `done`,
 * `value` and its text, or `error` and its name, message and traceback.
 */
export function startJava(secret: string): Evaluator {
  const source = `${import.meta.dirname}/kernels/java/Evaluator.java`;
  const java = spawnTied([...JAVA, source, secret], { stdio: ['ignore', 'pipe', 'pipe', 'pipe'] });
  const channel = (java.stdio[3] as Duplex).on('error', () => {});
  const answers = createInterface(channel).on('error', () => {});

  async function evaluate({ code, sandboxEnv, env }: Cell): Promise<CellOutcome> {
    const request = [code, entriesOf(sandboxEnv), entriesOf(env)];
    channel.write(`${request.map((field) => Buffer.from(field).toString('base64')).join(' ')}\n`);
    const [line] = (await once(answers, 'line')) as [string];
    const [kind, ...fields] = line.split(' ').map((each) => Buffer.from(each, 'base64').toString());
    if (kind !== 'error') return { text: fields[0] };
    const [ename = '', evalue = '', traceback = ''] = fields;
    return { error: { ename, evalue, traceback: [traceback] } };
  }

  return { process: java, evaluate };
}
