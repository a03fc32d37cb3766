// Runs the end-to-end tests on a cluster of their own. It takes `everyday`, `long`, `alone`, or arguments for mocha.
import { runAttached } from '../../infra/local/host/command.ts';
import { down, up } from '../../infra/local/index.ts';
import { clusterOfCheckout } from '../support/cluster-name.ts';
import { SELECTIONS } from '../support/selection.ts';

const ALL = 'test/e2e/**/*.test.ts';
/** These restart services, change the install, or need the whole machine. */
const ALONE = 'test/e2e/**/*.alone.test.ts';

/** A running cluster to use and leave running, for quick rounds. */
const borrowed = process.env.SANDBAR_TEST_CLUSTER;
const name = borrowed ?? clusterOfCheckout();

const SHARED = [ALL, '--ignore', ALONE, '--parallel', '--jobs=2'];

/** The arguments of each run of mocha. */
function roundsFor(given: string[]): string[][] {
  if (given.length === 0) return [SHARED, [ALONE]];
  if (given[0] === 'everyday') return [[...SHARED, ...SELECTIONS.everyday]];
  if (given[0] === 'long') return [[...SHARED, ...SELECTIONS.long]];
  if (given[0] === 'alone') return [[ALONE]];
  return [given.some((word) => word.endsWith('.test.ts')) ? given : [ALL, ...given]];
}

try {
  if (!borrowed) await down({ name }).then(() => up({ name, offline: true }));
  for (const round of roundsFor(process.argv.slice(2))) {
    const mocha = ['mocha', '--timeout=120s', '--require=tsx', '--require=test/e2e/hooks.ts'];
    const code = await runAttached([...mocha, ...round], { SANDBAR_TEST_CLUSTER: name });
    process.exitCode ||= code;
  }
} finally {
  if (!borrowed) await down({ name });
}
