import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { SANDBOX_PODS } from '../../crds/labels.ts';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { randomName } from '../../services/domain/sandbox/id.ts';
import { PODS } from '../../services/platform/kube/resources.ts';
import type { Measure } from '../report.ts';
import { timed } from '../rig.ts';
import type { Run } from '../run.ts';
import { Failures } from './callers.ts';
import { withInstall, type Install } from './install.ts';
import { POOL, startPile, withRig, type Rig } from './pile.ts';

const WARM_UP = 10;
/** Long enough for the controller to begin the refill. */
const AFTER_CLAIM_MS = 150;
const LISTS_PER_ROUND = 3;
const RESTARTS = 2;
const CHURN_SHARE = 0.03;
const CALLS = ['claim', 'list page', 'list by metadata'] as const;

async function latencies({ pool, callers }: Rig, rounds: number) {
  const results = new Map(
    CALLS.map((call) => [call, { samples: [] as number[], failures: new Failures() }]),
  );
  let nextToken = '';

  async function nextPage(): Promise<void> {
    const page = await callers.list({ nextToken });
    if (page.count === 0) throw new Error('A page was empty');
    nextToken = page.nextToken ?? '';
  }
  async function find(job: string): Promise<void> {
    const { count } = await callers.list({ metadata: `job=${job}` });
    if (count !== 1) throw new Error(`A list by metadata had ${count} sandboxes`);
  }

  await pool.fill(POOL);
  for (let round = -WARM_UP; round < rounds; round++) {
    async function record(call: (typeof CALLS)[number], work: () => Promise<unknown>) {
      const { samples, failures } = results.get(call)!;
      const ms = await failures.of(timed(work));
      if (ms !== undefined && round >= 0) samples.push(ms);
    }
    const job = randomName(8);
    await record('claim', () => callers.create(job));
    await sleep(AFTER_CLAIM_MS);
    await pool.full();
    for (let lists = 0; lists < LISTS_PER_ROUND; lists++) {
      await record('list page', nextPage);
      await record('list by metadata', () => find(job));
    }
  }
  return [...results].map(([call, { samples, failures }]) => ({
    call,
    samples,
    failures: failures.count,
  }));
}

/** Each is killed and started alone. The controller is ready once it has added a member to the pool. */
async function restarts(rig: Rig): Promise<Measure[]> {
  const { kube, pool, controller, managers, gateway, egress } = rig;
  const one = 'bare list of Sandboxes';
  const both = 'bare list of Sandboxes and pods';
  const samples = new Map<string, number[]>();
  async function record(name: string, work: () => Promise<unknown>): Promise<void> {
    samples.set(name, [...(samples.get(name) ?? []), await timed(work)]);
    await pool.rest();
  }

  await pool.rest();
  for (let round = 0; round < RESTARTS; round++) {
    await record(one, () => kube.list(SANDBOXES));
    await record(both, () =>
      Promise.all([kube.list(SANDBOXES), kube.list(PODS, { labelSelector: SANDBOX_PODS })]),
    );
    for (const [name, replica] of Object.entries({ manager: managers[0]!, gateway, egress })) {
      await replica.kill();
      await record(`${name}'s restart`, () => replica.start());
    }
    await controller.kill();
    await pool.grow();
    await record("controller's restart", () => Promise.all([controller.start(), pool.full()]));
  }
  return [...samples].map(([name, samples]) => ({
    name,
    samples,
    target: name.endsWith('restart')
      ? { beside: name.startsWith('gateway') ? one : both, atMost: 2 }
      : undefined,
  }));
}

/** The peak since it started, which takes in the first list and a run of claims. */
async function memory(rig: Rig, claims: number): Promise<Measure[]> {
  const { pool, callers, controller, managers, gateway, egress } = rig;
  const failures = new Failures();
  const claim = () => failures.of(callers.create(randomName(8)));
  await pLimit(POOL).map(Array.from({ length: claims }), claim);
  await pool.full();
  await pool.rest();
  const services = { manager: managers, gateway: [gateway], egress: [egress] };
  return Object.entries({ ...services, controller: [controller] }).map(([name, replicas]) => ({
    name: `${name}'s memory`,
    unit: 'MB',
    value: Math.max(...replicas.map(({ peakMb }) => peakMb)),
    failures: failures.count,
    target: { atMost: 400 },
  }));
}

async function measure(sandbar: Install, size: number, rounds: number): Promise<Measure[]> {
  const pileUpTo = await startPile(sandbar);
  const tenth = Math.ceil(size / 10);
  await pileUpTo(tenth);
  const few = await withRig(sandbar, (rig) => latencies(rig, rounds));
  await pileUpTo(size);
  return withRig(sandbar, async (rig) => [
    ...few.map(({ call, ...rest }) => ({ name: `${call}, ${tenth}`, ...rest })),
    ...(await latencies(rig, rounds)).map(({ call, ...rest }) => ({
      name: `${call}, ${size}`,
      ...rest,
      target: { beside: `${call}, ${tenth}`, atMost: 1.5 },
    })),
    ...(await memory(rig, Math.ceil(size * CHURN_SHARE))),
    ...(await restarts(rig)),
  ]);
}

/** What grows with the number of sandboxes: latency beside that with a tenth as many, memory and restarts. */
export const scale = ({ size = 10_000, rounds = 50 }: Run): Promise<Measure[]> =>
  withInstall((sandbar) => measure(sandbar, size, rounds));
