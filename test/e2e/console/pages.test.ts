// The console's frame, overview, list of sandboxes, templates, volumes and audit log.
import { expect } from 'chai';
import { Sandbox, Template, Volume } from 'e2b';
import type { Locator, Page } from 'playwright-core';
import { run } from '../../../infra/local/host/command.ts';
import { api } from '../../support/api.ts';
import { createNamespace, kube, NAMESPACES, Pool } from '../../support/cluster.ts';
import { expectAccessible, expectToFitWindow, useConsole } from '../../support/console.ts';
import { until } from '../../support/until.ts';
import { newestPython } from '../clients/python.ts';
import { baseImage } from '../images.ts';

const HOSTILE = '<img src=x onerror=alert(1)>';

async function call(method: string, path: string, body?: object, key = process.env.E2B_API_KEY) {
  const reply = await api(method, path, { body, key });
  expect(reply.status, JSON.stringify(reply.body)).to.be.below(300);
  return reply.body;
}

const button = (within: Page | Locator, name: string) =>
  within.getByRole('button', { name, exact: true });
const row = (page: Page, text: string) => page.getByRole('row').filter({ hasText: text });
const listedIds = (page: Page) => page.locator('tbody a[href^="/sandboxes/"]').allTextContents();
const lists = (page: Page, ids: string[]) =>
  until(async () => expect(await listedIds(page)).to.eql(ids));

/** Checks a page with axe in the light theme, and in the dark one in a narrow window, where it must fit. */
async function expectUsable(page: Page) {
  await expectAccessible(page);
  const wide = page.viewportSize();
  await page.emulateMedia({ colorScheme: 'dark' });
  await page.setViewportSize({ width: 380, height: 800 });
  await expectAccessible(page);
  await expectToFitWindow(page);
  await page.emulateMedia({ colorScheme: 'light' });
  await page.setViewportSize(wide);
}

describe("the console's pages", () => {
  const open = useConsole();
  let team: string, pool: Pool, apiKey: string, keyId: string;
  const create = (metadata = {}) => Sandbox.create(pool.name, { apiKey, metadata });

  before(async () => {
    team = await createNamespace();
    const container = { image: await baseImage(), imagePullPolicy: 'Never' };
    // Not named `base`: an admin's creates in other tests take from every pool of that name.
    pool = await Pool.create({ namespace: team, container });
    const quota = { limits: [{ dimension: 'sandbox.count', scope: 'all', limit: 20 }] };
    ({ key: apiKey, id: keyId } = await call('POST', '/api-keys', {
      name: 'pages',
      teamName: team,
      quota,
    }));
  });

  afterEach(async () => {
    const left = await Sandbox.list({ apiKey }).nextItems();
    await Promise.all(left.map(({ sandboxId }) => Sandbox.kill(sandboxId, { apiKey })));
  });

  after(async () => {
    await call('DELETE', `/api-keys/${keyId}`);
    await kube.delete(NAMESPACES, { metadata: { name: team } }, { evenIfChanged: true });
  });

  it('list a sandbox while it lives, with no reload, and its metadata as text', async () => {
    const page = await open('/sandboxes', { apiKey });
    await page.getByText('No sandboxes right now').waitFor();
    const sandbox = await create({ note: HOSTILE });
    await row(page, sandbox.sandboxId).getByText(`note=${HOSTILE}`).waitFor();
    await sandbox.kill();
    await page.getByText('No sandboxes right now').waitFor();
  });

  it('search, filter and sort the list by its address, and kill from a row @long', async () => {
    const { sandboxId: first } = await create({ job: 'alpha' });
    const { sandboxId: second } = await create({ job: 'beta' });
    await Sandbox.pause(second, { apiKey });
    const page = await open('/sandboxes', { apiKey });
    await lists(page, [second, first]);
    await row(page, first).getByRole('meter', { name: 'Memory' }).waitFor();
    await expectUsable(page);

    await button(page, 'Started').click();
    await lists(page, [first, second]);
    await page.getByRole('searchbox').fill('job=alpha');
    await lists(page, [first]);
    await page.reload();
    await lists(page, [first]);
    await button(page, 'Paused').click();
    await page.getByText('No sandbox matches').waitFor();
    await page.getByRole('searchbox').fill('');
    await lists(page, [second]);

    await row(page, second).getByRole('button').click();
    await page.getByRole('menuitem', { name: 'Kill' }).click();
    await button(page.getByRole('dialog'), 'Kill').click();
    await lists(page, []);
  });

  it('say that the list is stale while it has no stream, and close that in a hidden tab @long', async () => {
    const page = await open('/sandboxes', { apiKey });
    const setHidden = (value: boolean) =>
      page.evaluate(`Object.defineProperty(document, 'hidden', { value: ${value}, configurable: true });
        document.dispatchEvent(new Event('visibilitychange'))`);
    await page.getByText('Live', { exact: true }).waitFor();
    await Promise.all([
      page.waitForEvent('requestfailed', (request) => request.url().includes('watch=true')),
      setHidden(true),
    ]);

    await page.route(/watch=true/, (route) => route.abort());
    await setHidden(false);
    await page.getByText('This may be out of date').waitFor();
    const { sandboxId } = await create();
    await page.unrouteAll();
    await lists(page, [sandboxId]);
    expect(await page.getByText('This may be out of date').count()).to.equal(0);
  });

  it('create a sandbox, and count it in the overview @long', async () => {
    const page = await open('/sandboxes', { apiKey });
    await button(page, 'Create sandbox').click();
    await page.getByRole('dialog').getByLabel('Template').selectOption(pool.name);
    await page.getByLabel('Metadata').fill('no value');
    await button(page, 'Create').click();
    await page.getByRole('alert').getByText('line 1 must look like name=value').waitFor();
    await expectAccessible(page);
    await page.getByLabel('Metadata').fill('task=a=b');
    await page.getByLabel('Environment variables').fill('WHO=the console');
    await button(page, 'Create').click();
    await page.waitForURL(/\/sandboxes\/./);
    const sandbox = await Sandbox.connect(page.url().split('/').pop(), { apiKey });
    expect((await sandbox.getInfo()).metadata).to.include({ task: 'a=b' });
    expect((await sandbox.commands.run('echo $WHO')).stdout).to.equal('the console\n');

    await page.getByRole('link', { name: 'Overview' }).click();
    await page.locator('.stat', { hasText: 'Running' }).getByText('1', { exact: true }).waitFor();
    await page.getByRole('table', { name: 'Warm pools' }).getByText('1 of 1 ready').waitFor();
    await page.getByRole('table', { name: 'Quotas' }).getByText('1 of 20').waitFor();
    await page.locator('canvas').nth(1).waitFor();
    expect(await page.getByRole('table', { name: 'Nodes' }).count()).to.equal(0);
    await expectUsable(page);
  });

  it('show a first visitor lines of JavaScript and Python that make a sandbox @long', async () => {
    const page = await open('/', { apiKey });
    const code = (name: string) => page.getByRole('group', { name }).textContent();
    async function runShown(...interpreter: string[]) {
      const exports = (await code('the setup')).replace(/^.* install e2b\n/, '');
      const script = `${exports.replace('your-api-key', apiKey)}\nexec "$@"`;
      const output = await run([
        'env',
        '-i',
        'sh',
        '-c',
        script,
        'sh',
        ...interpreter,
        await code('the program'),
      ]);
      const [id, greeting] = output.trim().split(' ');
      expect(greeting).to.equal('Hello');
      expect(await Sandbox.kill(id, { apiKey })).to.equal(true);
    }
    await runShown(process.execPath, '--input-type=module', '--eval');
    await page.getByRole('button', { name: 'Hide' }).click();
    await page.reload();
    await page.getByRole('heading', { name: 'Warm pools' }).waitFor();
    expect(await page.getByRole('group', { name: 'the setup' }).count()).to.equal(0);

    await page.getByRole('link', { name: 'Get started' }).click();
    await button(page, 'Python').click();
    await runShown(await newestPython(), '-c');
  });

  it("follow a template's first build, resize its pool and delete it @long", async () => {
    const steps = Template()
      .fromTemplate(pool.name)
      .runCmd(`echo 'said ${HOSTILE}' | tr s S; until [ -e /tmp/go ]; do sleep 0.1; done`);
    const { buildId } = await Template.buildInBackground(steps, 'built', { apiKey });
    const page = await open('/templates', { apiKey });
    await page.getByRole('link', { name: buildId.slice(0, 8) }).click();
    await page
      .getByRole('log')
      .getByText(/^Said <img Src=x/)
      .waitFor();
    const [builder] = await Sandbox.list({ apiKey }).nextItems();
    await (await Sandbox.connect(builder.sandboxId, { apiKey })).files.write('/tmp/go', '');

    await button(page, 'Resize').click();
    await page.getByLabel('Sandboxes to keep ready').fill('1');
    await button(page.getByRole('dialog'), 'Resize').click();
    await page.getByText(/^[01] of 1 ready$/).waitFor();
    await until(
      async () => (await call('GET', '/templates/built/pool', undefined, apiKey)).size === 1,
    );
    expect(await page.getByRole('log').getByText(/^Said/).count()).to.equal(1);
    await expectUsable(page);
    expect(JSON.stringify(await call('GET', '/team/builds'))).not.to.contain(buildId);

    await button(page, 'Delete').click();
    await button(page.getByRole('dialog'), 'Delete').click();
    await page
      .getByRole('table', { name: 'Templates' })
      .getByRole('link', { name: pool.name, exact: true })
      .click();
    await page.getByText('The operator sets its size').waitFor();
    expect(await button(page, 'Delete').count()).to.equal(0);
    await until(async () => !(await Template.exists('built', { apiKey })));
  });

  it('create a volume, and delete it only when that is confirmed @long', async () => {
    const names = async () => (await Volume.list({ apiKey })).map(({ name }) => name);
    const page = await open('/volumes', { apiKey });
    await button(page, 'Create volume').click();
    await page.getByLabel('Name').fill('work');
    await page.keyboard.press('Enter');
    await button(page, 'Delete work').click();
    // The focus starts on Cancel, and then goes back to where it was.
    await page.getByRole('dialog', { name: 'Delete the volume' }).waitFor();
    await page.keyboard.press('Enter');
    await page.getByRole('dialog').waitFor({ state: 'detached' });
    await expectUsable(page);
    await until(async () => expect(await names()).to.eql(['work']));
    await page.keyboard.press('Enter');
    await button(page.getByRole('dialog'), 'Delete').click();
    await page.getByText('No volumes yet').waitFor();
    await until(async () => expect(await names()).to.eql([]));
  });

  it("show an admin the nodes and every team's sandboxes, and a team what the admin did @long", async () => {
    const { sandboxId } = await create();
    const admin = await open(`/?team=${team}`);
    await admin.getByRole('table', { name: 'Nodes' }).getByText('Ready').first().waitFor();
    await admin.getByRole('link', { name: 'Running' }).click();
    await lists(admin, [sandboxId]);
    await call('DELETE', `/admin/sandboxes/${sandboxId}`);

    const page = await open('/audit', { apiKey });
    expect(await row(page, sandboxId).innerText()).to.match(/admin\s+API key\s+Kill/);
    await expectUsable(page);
  });

  it('work by keyboard, keep a chosen theme, and come back after signing in @long', async () => {
    const page = await open('/nowhere', { apiKey, viewport: { width: 380, height: 800 } });
    const focused = () => page.evaluate('document.activeElement.textContent');
    await page.getByRole('heading', { name: 'Page not found' }).waitFor();
    await page.keyboard.press('Tab');
    expect(await focused()).to.equal('Skip to content');
    await button(page, 'Menu').press('Enter');
    await button(page, 'Dark theme').press('Enter');
    await page.getByRole('link', { name: 'Volumes' }).press('Enter');
    await until(async () => expect(await focused()).to.equal('Volumes'));
    expect(await page.title()).to.equal('Volumes · Sandbar');

    // A call that is still to be sent would lead to the sign-in page, and cut the reload short.
    await page.getByText('No volumes yet').or(page.getByRole('table')).waitFor();
    await page.context().clearCookies();
    await page.reload();
    await page.getByLabel('API key').fill(apiKey);
    expect(await page.evaluate('getComputedStyle(document.body).colorScheme')).to.equal('dark');
    await page.keyboard.press('Enter');
    await page.getByRole('heading', { name: 'Volumes' }).waitFor();
  });
});
