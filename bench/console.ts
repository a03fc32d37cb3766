// The console in real Chromium, over simulated sandboxes.
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Browser, BrowserContextOptions, Page } from 'playwright-core';
import { LOOPBACK_CONSOLE_HOST } from '../crds/console.ts';
import { PORTS } from '../crds/ports.ts';
import { ConsoleSettings } from '../crds/settings.ts';
import { buildPages, compressPages, PAGES_DIR } from '../scripts/build-pages.ts';
import { startConsole } from '../services/console/server.ts';
import { randomName } from '../services/domain/sandbox/id.ts';
import { log } from '../services/platform/telemetry/log.ts';
import { launchChromium } from '../test/support/chromium.ts';
import type { Measure } from './report.ts';
import { timed } from './rig.ts';
import type { Run } from './run.ts';
import { withInstall, type Install } from './scale/install.ts';
import { startPile, withRig, type Rig } from './scale/pile.ts';

const FEW = 100;
const WARM_UP = 2;
/** Long enough for each page to ask for its data again. */
const OPEN_MS = 30_000;
/** For what a page loads once it has its data, such as the chart library. */
const LAZY_MS = 2000;
const PATIENCE_MS = 60_000;

const ROW = 'table a[href^="/sandboxes/"]';
const rowOf = (id: string) => `table a[href="/sandboxes/${id}"]`;

/**
 * Runs in each page. `shown` resolves with the page's clock at the first frame that has an element,
 * which is far finer than Playwright's polling.
 */
const WATCH_PAGE = `
  globalThis.shown = (selector) => new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error('The page never showed ' + selector)), ${PATIENCE_MS});
    const look = () =>
      document.querySelector(selector) ? resolve(performance.now()) : requestAnimationFrame(look);
    look();
  });
  globalThis.firstRow = shown(${JSON.stringify(ROW)});
  firstRow.catch(() => {});
`;

const TRANSFERRED_BYTES =
  'performance.getEntries().reduce((sum, { transferSize = 0 }) => sum + transferSize, 0)';

/** Runs `use` on a signed-in page at a path, in a browser with an empty cache. */
type Visit = <T>(path: string, use: (page: Page) => Promise<T>) => Promise<T>;

async function signIn(browser: Browser, baseURL: string, apiKey: string): Promise<Visit> {
  const first = await browser.newPage({ baseURL });
  await first.goto('/sign-in');
  const headers = { 'content-type': 'application/json' };
  const request = { method: 'POST', headers, body: JSON.stringify({ apiKey }) };
  const status = await first.evaluate(
    async (init) => (await fetch('/session', init)).status,
    request,
  );
  if (status !== 200) throw new Error(`The sign-in was answered with ${status}`);
  const options: BrowserContextOptions = {
    baseURL,
    storageState: await first.context().storageState(),
  };
  await first.close();

  return async (path, use) => {
    const page = await browser.newPage(options);
    try {
      await page.addInitScript(WATCH_PAGE);
      await page.goto(path);
      return await use(page);
    } finally {
      await page.close();
    }
  };
}

/** Samples of a time, after some that are thrown away. */
async function sample(rounds: number, once: () => Promise<number>): Promise<number[]> {
  const samples = [];
  for (let round = -WARM_UP; round < rounds; round++) samples.push(await once());
  return samples.slice(WARM_UP);
}

/** From the start of a visit to the list's first rows, and from the start of a create to its row. */
async function latencies({ pool, callers }: Rig, visit: Visit, rounds: number) {
  await pool.fill(rounds + WARM_UP + 1);
  const job = randomName(8);
  await callers.create(job);
  await pool.settled();
  const untilRows = (path: string) => () =>
    visit(path, (page) => page.evaluate<number>('firstRow'));
  const createAndSee = async (page: Page) => {
    const id = await callers.create(randomName(8));
    await page.evaluate(`shown(${JSON.stringify(rowOf(id))})`);
  };
  return {
    list: await sample(rounds, untilRows('/sandboxes')),
    search: await sample(rounds, untilRows(`/sandboxes?search=${job}`)),
    // One follows another at once, so each waits out the whole of the API's pause between events.
    change: await visit('/sandboxes', async (page) => {
      await page.evaluate('firstRow');
      return sample(rounds, () => timed(() => createAndSee(page)));
    }),
  };
}

const firstLoad = (visit: Visit, name: string, path: string): Promise<Measure> =>
  visit(path, async (page) => {
    await page.waitForSelector('h1');
    await sleep(LAZY_MS);
    const value = (await page.evaluate<number>(TRANSFERRED_BYTES)) / 1000;
    return { name: `first load of ${name}`, unit: 'KB', value, target: { atMost: 300 } };
  });

/** The managers' writes to the API server, with the overview and the list open and with none. */
async function writes({ pool, managersWrites }: Rig, visit: Visit): Promise<Measure[]> {
  async function writesDuring(work: () => Promise<unknown>): Promise<number> {
    const before = await managersWrites();
    await work();
    return (await managersWrites()) - before;
  }
  await pool.settled();
  const closed = await writesDuring(() => sleep(OPEN_MS));
  const open = await writesDuring(() =>
    Promise.all([
      visit('/', () => sleep(OPEN_MS)),
      visit('/sandboxes', (page) => Promise.all([page.evaluate('firstRow'), sleep(OPEN_MS)])),
    ]),
  );
  const name = `API writes in ${OPEN_MS / 1000} s`;
  return [
    { name: `${name}, closed`, unit: '', value: closed },
    { name: `${name}, open`, unit: '', value: open, target: { atMost: closed } },
  ];
}

async function measure(sandbar: Install, visit: Visit, size: number, rounds: number) {
  const pileUpTo = await startPile(sandbar);
  await pileUpTo(FEW);
  const few = await withRig(sandbar, (rig) => latencies(rig, visit, rounds));
  await pileUpTo(size);
  return withRig(sandbar, async (rig): Promise<Measure[]> => {
    const many = await latencies(rig, visit, rounds);
    const compared = (name: string, key: 'list' | 'search'): Measure[] => [
      { name: `${name}, ${FEW}`, samples: few[key] },
      {
        name: `${name}, ${size}`,
        samples: many[key],
        target: { beside: `${name}, ${FEW}`, atMost: 1.5 },
      },
    ];
    return [
      ...compared('list is usable', 'list'),
      ...compared('search is usable', 'search'),
      { name: `a create shows, ${FEW}`, samples: few.change, target: { atMost: 1000 } },
      { name: `a create shows, ${size}`, samples: many.change, target: { atMost: 1000 } },
      await firstLoad(visit, 'the overview', '/'),
      await firstLoad(visit, 'the list', '/sandboxes'),
      ...(await writes(rig, visit)),
    ];
  });
}

/** How quick the list is with many sandboxes and with few, what a first visit loads, and what it writes. */
export async function webConsole({ size = 10_000, rounds = 10 }: Run): Promise<Measure[]> {
  if (size <= FEW) throw new Error(`--size must be above ${FEW}, which it is compared with`);
  // The console runs in this process, whose output is the report.
  log.level = 'error';
  await buildPages(PAGES_DIR);
  await compressPages(PAGES_DIR);
  return withInstall(async (sandbar, signal) => {
    const settings = ConsoleSettings.parse({
      MANAGER_URL: `http://${sandbar.managers[0]!.props.ip}:${PORTS.manager.api}`,
      GATEWAY_URL: `http://${sandbar.gateway.props.ip}:${PORTS.gateway.traffic}`,
      PAGES_DIR,
    });
    const server = await startConsole(settings, randomBytes(32), { host: '127.0.0.1', port: 0 });
    signal.addEventListener('abort', () => void server.close());
    const browser = await launchChromium();
    try {
      const url = `http://${LOOPBACK_CONSOLE_HOST}:${server.port}`;
      return await measure(sandbar, await signIn(browser, url, sandbar.apiKey), size, rounds);
    } finally {
      await browser.close();
    }
  });
}
