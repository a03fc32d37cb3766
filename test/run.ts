// Runs the everyday tests or the long ones, and ends with one line of totals.
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { runAttached } from '../infra/local/host/command.ts';
import { SELECTIONS } from './support/selection.ts';

/** Each run's steps, in order. A step's npm scripts run side by side. */
const RUNS = {
  everyday: [
    // The unit tests are over before the cluster has started.
    [['test:e2e', 'everyday'], ['test:unit'], ['check']],
    [['test:api', ...SELECTIONS.everyday]],
  ],
  long: [
    [['test:api', ...SELECTIONS.long]],
    // These tests leave the processors idle half of the time.
    [['test:e2e', 'alone'], ['test:prepare']],
    [['test:e2e', 'long']],
    [['test:upgrade']],
    [['test:node']],
  ],
};

/** These scripts have no tests and no time limits, so they yield the processors to the others. */
const BACKGROUND = ['check', 'test:prepare'];

const totals = { passed: 0, failed: 0, skipped: 0 };

async function runTier([script, ...args]: string[]) {
  const folder = await mkdtemp(join(tmpdir(), 'sandbar-counts-'));
  const file = join(folder, 'counts');
  await writeFile(file, '');
  const startMs = Date.now();
  const isBackground = BACKGROUND.includes(script);
  const prefix = isBackground ? ['nice'] : [];
  const command = [...prefix, 'npm', 'run', script, '--', ...args];
  const code = await runAttached(command, { SANDBAR_TEST_COUNTS: file });
  console.log(`${script} took ${Math.round((Date.now() - startMs) / 1000)} s`);
  const lines = (await readFile(file, 'utf8')).split('\n').filter(Boolean);
  await rm(folder, { recursive: true });

  const sum = (count) => lines.reduce((total, line) => total + JSON.parse(line)[count], 0);
  totals.passed += sum('passes');
  totals.skipped += sum('pending');
  // A lint error, or a cluster that does not start, fails no test and must still show.
  const isEmpty = !isBackground && sum('passes') === 0;
  totals.failed += Math.max(sum('failures'), code !== 0 || isEmpty ? 1 : 0);
}

const started = [];
for (const step of RUNS[process.argv[2]]) {
  const tiers = step.map(runTier);
  started.push(...tiers);
  // No test needs `check`, so it goes on beside the next step.
  await Promise.all(tiers.filter((_, index) => step[index][0] !== 'check'));
}
await Promise.all(started);
console.log(`${totals.passed} passed, ${totals.failed} failed, ${totals.skipped} skipped`);
process.exitCode = totals.failed > 0 ? 1 : 0;
