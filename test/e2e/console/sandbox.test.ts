import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { buffer } from 'node:stream/consumers';
import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { WebSocket } from 'ws';
import { api } from '../../support/api.ts';
import { temporaryPools } from '../../support/cluster.ts';
import {
  consoleFetch,
  consoleUrl,
  expectAccessibleInBothThemes,
  sessionCookie,
  useConsole,
} from '../../support/console.ts';
import { until } from '../../support/until.ts';
import { testImage } from '../images.ts';

const MARKUP = '<img src=x onerror=alert(1)>';

// The tests follow one sandbox through its life. Its image has no tools but busybox's.
describe("a sandbox's page @long", () => {
  const open = useConsole();
  const newPool = temporaryPools();
  const keys = [];
  let owner, stranger, sandbox, id;

  before(async () => {
    const pool = await newPool({ replicas: 0, container: { image: await testImage('busybox') } });
    for (const teamName of [pool.metadata.namespace, 'default'])
      keys.push((await api('POST', '/api-keys', { body: { name: 'pages', teamName } })).body);
    [owner, stranger] = keys.map(({ key }) => key);
    sandbox = await Sandbox.create(pool.name, {
      apiKey: owner,
      timeoutMs: 900_000,
      metadata: { note: MARKUP },
      network: { denyOut: ['203.0.113.0/24'] },
    });
    id = sandbox.sandboxId;
  });
  after(() => Promise.all(keys.map((key) => api('DELETE', `/api-keys/${key.id}`))));

  const openTab = (tab, options = {}) =>
    open(`/sandboxes/${id}${tab}`, { apiKey: owner, ...options });
  const button = (scope, name) => scope.getByRole('button', { name, exact: true });
  const goTo = (page, name) =>
    page
      .getByRole('navigation', { name: 'Views of this sandbox' })
      .getByRole('link', { name })
      .click();
  const detail = async () => (await api('GET', `/team/sandboxes/${id}`, { key: owner })).body;
  const shells = async () => (await sandbox.commands.list()).filter(({ tag }) => tag);

  async function submit(page, verb) {
    await button(page.getByRole('dialog'), verb).click();
    await page.getByRole('dialog').waitFor({ state: 'detached' });
  }

  it('shows its metadata as text, its graphs, its log, and why a request is stopped', async () => {
    const page = await openTab('');
    await page.getByText(`note=${MARKUP}`).waitFor();
    await page.getByRole('img', { name: 'Memory over time' }).locator('canvas').waitFor();
    await expectAccessibleInBothThemes(page);

    await goTo(page, 'Logs');
    await page.getByRole('log').getByText('Sandbox claimed').waitFor();
    await page.getByLabel('Filter the log').fill('process started');
    await page.getByText('No lines match').waitFor();
    await sandbox.commands.run('true');
    await page.getByRole('log').getByText('Process started').waitFor();

    await goTo(page, 'Network');
    await page.getByLabel('Destination').fill('203.0.113.7:22');
    await button(page, 'Check').click();
    await page.getByText("Decided by: the caller's denyOut").waitFor();
    await expectAccessibleInBothThemes(page);
  });

  it('has a terminal that follows the window, can be left by keyboard, and ends with its page', async () => {
    const page = await openTab('/terminal');
    // The server has a new challenge only once it has accepted a proof.
    const proofs = new Set();
    page.on('request', (request) => request.url().includes('/proof?') && proofs.add(request.url()));
    await button(page, 'Open a shell').click();
    await page.getByText('Connected.').waitFor();
    const rows = page.locator('.xterm-rows');
    const run = (line) => page.keyboard.insertText(line).then(() => page.keyboard.press('Enter'));

    const link = String.raw`\033]8;;http://a.localhost\007`;
    await run(String.raw`clear; printf '${link}\033[38;2;0;0;130mnavy%d\033]8;;\007\033[m\n' 42`);
    const navy = rows.getByText('navy42');
    expect(await navy.evaluate((span) => getComputedStyle(span).color)).to.equal('rgb(0, 0, 130)');
    // To follow a link, xterm would open a dialog, which fails the test.
    await navy.click({ force: true });
    await expectAccessibleInBothThemes(page);

    await run('seq 100000; echo flood$((6*7))');
    await rows.getByText('flood42').waitFor();
    await page.setViewportSize({ width: 380, height: 800 });
    await run(
      'until [ $(stty size | cut -d" " -f2) -lt 50 ]; do sleep .1; done; echo narrow$((6*7))',
    );
    await rows.getByText('narrow42').waitFor();

    await page.keyboard.press('Shift+Tab');
    await page.locator('button:focus', { hasText: 'Close shell' }).waitFor();
    await goTo(page, 'Events');
    await page.getByRole('list', { name: 'Events' }).waitFor();
    await until(() => proofs.size > 1);
    expect(await shells()).to.have.length(1);
    await page.close();
    await until(async () => (await shells()).length === 0);
  });

  it('links to a port on an origin of its own, and kills its process', async () => {
    await sandbox.commands.run(`httpd -p 127.0.0.1:8080 -r '${MARKUP}' >/dev/null 2>&1`);
    const page = await openTab('/ports');
    const row = page.getByRole('row', { name: '8080' });
    await row.getByText('Loopback only').waitFor();
    const link = row.getByRole('link', { name: 'Open' });
    expect(new URL(await link.getAttribute('href')).hostname).to.match(
      new RegExp(`^8080-${id}\\.`),
    );
    expect(await link.getAttribute('rel')).to.include('noopener');
    await expectAccessibleInBothThemes(page);

    await goTo(page, 'Processes');
    const server = page.getByRole('row', { name: MARKUP });
    await server.waitFor();
    expect(await page.getByText('Main', { exact: true }).count()).to.equal(1);
    await expectAccessibleInBothThemes(page);
    await server.getByRole('button', { name: 'Kill process' }).click();
    await submit(page, 'Kill');
    await server.waitFor({ state: 'detached' });
  });

  it('makes a folder, and uploads, replaces, downloads and deletes a file', async () => {
    const page = await openTab('/files');
    await button(page, 'New folder').click();
    await page.getByRole('dialog').getByLabel('Name').fill(MARKUP);
    await submit(page, 'Create');
    await page.getByRole('link', { name: MARKUP }).click();
    await page.getByText('This folder is empty').waitFor();

    const name = '100% #1 & a+b.html';
    const path = `/home/user/${MARKUP}/${name}`;
    const upload = (content) =>
      page
        .locator('input[type=file]')
        .setInputFiles({ name, mimeType: 'text/html', buffer: content });
    await upload(Buffer.from('first'));
    await button(page, `Delete ${name}`).waitFor();
    await expectAccessibleInBothThemes(page);
    const content = randomBytes(2 * 2 ** 20);
    await upload(content);
    await page.getByRole('dialog').waitFor();
    expect(await sandbox.files.read(path)).to.equal('first');
    await submit(page, 'Replace');
    await page.getByRole('cell', { name: '2 MiB' }).waitFor();

    const [download] = await Promise.all([
      page.waitForEvent('download'),
      page.getByRole('link', { name: `Download ${name}` }).click(),
    ]);
    expect(download.suggestedFilename()).to.equal(name);
    expect((await buffer(await download.createReadStream())).equals(content)).to.equal(true);

    await button(page, `Delete ${name}`).click();
    await submit(page, 'Delete');
    expect(await sandbox.files.exists(path)).to.equal(false);
  });

  /** The status of a terminal's handshake. */
  async function handshake(path, cookie, origin = consoleUrl()) {
    const { host, port } = new URL(consoleUrl());
    const socket = new WebSocket(`ws://127.0.0.1:${port}${path}/terminal?cols=80&rows=24`, {
      headers: { host, origin, cookie },
    });
    socket.on('error', () => {});
    const replies = await Promise.race([
      once(socket, 'upgrade'),
      once(socket, 'unexpected-response'),
    ]);
    socket.terminate();
    return replies.at(-1).statusCode;
  }

  it("is closed to another team and to the sandbox's own pages", async () => {
    const cookie = await sessionCookie(stranger);
    const routes = [
      'GET processes',
      'DELETE processes?pid=2&startTicks=1&signal=SIGKILL',
      'GET ports',
      'GET files',
      'GET files/content?path=/etc/passwd',
      'PUT files/content?path=/tmp/a',
      'POST folders?path=/tmp/a',
      'DELETE files?path=/tmp',
      'GET terminal/proof?challenge=00000000-0000-4000-8000-000000000000',
    ];
    for (const [scope, status] of Object.entries({ team: 404, admin: 403 })) {
      for (const [method, route] of routes.map((each) => each.split(' '))) {
        const reply = await consoleFetch(`/inside/${scope}/${id}/${route}`, {
          method,
          headers: { cookie },
        });
        expect((await reply.json()).code, `${scope} ${method} ${route}`).to.equal(status);
      }
      expect(await handshake(`/inside/${scope}/${id}`, cookie)).to.equal(status);
      const explain = `/${scope}/sandboxes/${id}/network/explain?host=203.0.113.7&port=1`;
      expect((await api('GET', explain, { key: stranger })).status).to.equal(status);
    }
    const own = await sessionCookie(owner);
    expect(await handshake(`/inside/team/${id}`, own, `https://${sandbox.getHost(8080)}`)).to.equal(
      403,
    );
  });

  it("records an operator's shell, and its polls only once on each manager", async () => {
    const cookie = await sessionCookie(process.env.E2B_API_KEY);
    for (let poll = 0; poll < 6; poll++) {
      const reply = await consoleFetch(`/inside/admin/${id}/ports`, { headers: { cookie } });
      expect(await reply.json()).to.have.property('items');
    }
    expect(await handshake(`/inside/admin/${id}`, cookie)).to.equal(101);
    await until(async () => {
      const { items } = (await api('GET', `/team/audit?sandbox=${id}`, { key: owner })).body;
      const actions = items.map(({ action }) => action);
      expect(actions).to.include('shell');
      return expect(actions.filter((action) => action === 'ports').length).to.be.within(1, 2);
    });
  });

  it('extends, forks, snapshots, pauses, resumes and kills, and then tells of the end', async () => {
    const page = await openTab('/processes');
    const before = Date.parse((await detail()).deadline);
    await button(page, 'Extend').click();
    await submit(page, 'Extend');
    await until(async () =>
      expect(Date.parse((await detail()).deadline) - before).to.be.above(890_000),
    );

    await button(page, 'Fork').click();
    await submit(page, 'Fork');
    const fork = await page.getByText('Forked as').getByRole('link').textContent();
    expect(await Sandbox.kill(fork, { apiKey: owner })).to.equal(true);

    await button(page, 'Snapshot').click();
    await page.getByRole('dialog').getByLabel('Name').fill('from-page');
    await submit(page, 'Take snapshot');
    expect((await api('DELETE', '/templates/from-page', { key: owner })).status).to.equal(204);

    await button(page, 'Pause').click();
    await page.getByText('This sandbox is paused').waitFor();
    await button(page, 'Resume').click();
    await page.getByRole('table', { name: 'Processes' }).waitFor();

    await button(page, 'Kill').click();
    await submit(page, 'Kill');
    await page.getByText('This sandbox has ended').waitFor();
    await page.goto(`/sandboxes/${id}/events`);
    await page.getByRole('list', { name: 'Events' }).getByText('Ended', { exact: true }).waitFor();
    const end = await until(
      async () =>
        (await api('GET', `/team/sandboxes/${id}/events`, { key: owner })).body.sandbox?.end,
    );
    await page.getByRole('status').getByText(end.message).waitFor();
    await expectAccessibleInBothThemes(page);
  });
});
