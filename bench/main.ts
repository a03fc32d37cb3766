import { Argument, InvalidArgumentError, Option, program } from 'commander';
import { down, env, up } from '../infra/local/index.ts';
import { Kube } from '../services/platform/kube/client.ts';
import { claim } from './claim.ts';
import { webConsole } from './console.ts';
import { egress } from './egress.ts';
import { footprint } from './footprint.ts';
import { requests } from './gateway/requests.ts';
import { streams } from './gateway/streams.ts';
import { neighbours } from './neighbours.ts';
import { asTable, summarize, type Figure, type Measure } from './report.ts';
import type { Run } from './run.ts';
import { burst } from './scale/burst.ts';
import { scale } from './scale/scale.ts';
import { state, STATE_PARTS, type StatePart } from './state/state.ts';

type Benchmark = (run: Run) => Promise<Measure[]>;

/** Those that need no pods come first, while no cluster takes the machine from them. */
const BENCHMARKS: Record<string, Benchmark> = {
  burst,
  scale,
  console: webConsole,
  gateway: requests,
  streams,
  claim: onCluster(claim),
  state: onCluster((kube, signal, rounds) => state(kube, signal, rounds, part)),
  egress: onCluster(egress),
  neighbours: onCluster(neighbours),
  footprint: onCluster(footprint),
};
const OWN_CLUSTER = { name: 'bench', offline: true };

function positive(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('It must be a positive integer.');
  return Number(text);
}

const command = program
  .name('npm run -s bench --')
  .description('Prints each figure beside its floor, from one run.')
  .addArgument(
    new Argument('[names...]', 'the benchmarks; all by default').choices(Object.keys(BENCHMARKS)),
  )
  .option('--json', 'print JSON')
  .option('--rounds <count>', 'samples of each figure', positive)
  .option('--size <count>', 'how many sandboxes, claims or streams to pile up', positive)
  .addOption(
    new Option('--part <name>', 'only this part of `state`').choices(Object.keys(STATE_PARTS)),
  )
  .option('--cluster <name>', 'use this running cluster, and not one of its own')
  .parse();
const { json, rounds, size, part, cluster } = command.opts<{
  json?: boolean;
  rounds?: number;
  size?: number;
  part?: StatePart;
  cluster?: string;
}>();

let connected: Promise<Kube> | undefined;

async function connect(): Promise<Kube> {
  Object.assign(process.env, await (cluster ? env({ name: cluster }) : up(OWN_CLUSTER)));
  return Kube.connect();
}

function onCluster(
  measure: (kube: Kube, signal: AbortSignal, rounds?: number, size?: number) => Promise<Measure[]>,
): Benchmark {
  return async ({ signal, rounds, size }) =>
    measure(await (connected ??= connect()), signal, rounds, size);
}

const results: Record<string, Figure[]> = {};
for (const [name, benchmark] of Object.entries(BENCHMARKS)) {
  if (command.args.length > 0 && !command.args.includes(name)) continue;
  console.error(`Measuring ${name}`);
  const done = new AbortController();
  try {
    results[name] = summarize(await benchmark({ signal: done.signal, rounds, size }));
    if (!json) console.log(`${asTable(results[name])}\n`);
  } catch (error) {
    console.error(`bench: ${name}: ${(error as Error).message}`);
    process.exitCode = 1;
  } finally {
    done.abort();
  }
}
if (json) console.log(JSON.stringify(results, null, 2));
if (connected && !cluster) await down(OWN_CLUSTER);
