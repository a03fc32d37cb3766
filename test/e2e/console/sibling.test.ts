// In an install, the console and the sandboxes are under one domain. The embedded cluster's console has a
// site of its own, which would hide a fault, so this runs one beside the sandboxes' hosts.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { createServer } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from 'chai';
import { Sandbox } from 'e2b';
import httpProxy from 'http-proxy';
import { ConsoleSettings } from '../../../crds/settings.ts';
import { startConsole } from '../../../services/console/server.ts';
import { certify } from '../../support/certificates.ts';
import { launchChromium } from '../../support/chromium.ts';
import { newConsolePage } from '../../support/console.ts';
import { until } from '../../support/until.ts';

describe('a page that a sandbox serves @long', () => {
  const domain = process.env.E2B_DOMAIN.replace(/:\d+$/, '');
  /** What the console has answered. */
  const answers: { route: string; hadCookie: boolean; status: number }[] = [];
  let folder, sandbox, ingress, server, origin, browser, own, theirs;

  /** Ends TLS before the console, as an Ingress does. */
  async function startBehindIngress() {
    const { key, cert } = await certify({ commonName: 'console' });
    ingress = createServer({ key, cert });
    await once(ingress.listen(0, '127.0.0.1'), 'listening');
    origin = `https://console.${domain}:${ingress.address().port}`;
    folder = await mkdtemp(join(tmpdir(), 'sandbar-pages-'));
    await writeFile(join(folder, 'index.html'), '<h1>The console</h1>');
    const settings = ConsoleSettings.parse({
      CONSOLE_URL: origin,
      MANAGER_URL: process.env.E2B_API_URL,
      GATEWAY_URL: process.env.E2B_SANDBOX_URL,
      PAGES_DIR: folder,
    });
    server = await startConsole(settings, randomBytes(32), { host: '127.0.0.1', port: 0 });

    const record = ({ method, url, headers }, reply) => {
      const hadCookie = /__Host-sandbar-session/.test(headers.cookie);
      answers.push({ route: `${method} ${url}`, hadCookie, status: reply.statusCode });
    };
    const proxy = httpProxy.createProxyServer({ target: `http://127.0.0.1:${server.port}` });
    proxy.on('error', () => {});
    proxy.on('proxyRes', (reply, request) => record(request, reply));
    proxy.on('proxyReqWs', (onward, request) => {
      for (const event of ['response', 'upgrade'])
        onward.on(event, (reply) => record(request, reply));
    });
    ingress.on('request', (request, reply) => proxy.web(request, reply));
    ingress.on('upgrade', (request, socket, head) => proxy.ws(request, socket, head));
  }

  before(async () => {
    await Promise.all([
      Sandbox.create({ timeoutMs: 600_000 }).then((made) => (sandbox = made)),
      launchChromium().then((launched) => (browser = launched)),
      startBehindIngress(),
    ]);
    const echo = `require('http').createServer((request, reply) =>
      reply.setHeader('content-type', 'text/html').end('<p>cookies: ' + request.headers.cookie)).listen(8000)`;
    await sandbox.files.write('echo.cjs', echo);
    await sandbox.commands.run('node echo.cjs', { background: true, timeoutMs: 0 });

    own = await newConsolePage(browser, { baseURL: origin, ignoreHTTPSErrors: true });
    await own.goto('/');
    theirs = await own.context().newPage();
    const url = `https://${sandbox.getHost(8000)}`;
    await until(async () => (await theirs.goto(url)).ok());
  });
  beforeEach(() => answers.splice(0));
  after(async () => {
    await Promise.all([browser?.close(), sandbox?.kill(), server?.close()]);
    ingress?.close();
    await rm(folder, { recursive: true });
  });

  const isSignedIn = () => own.evaluate(async () => (await fetch('/api/team/me')).ok);

  it('neither gets nor reads the cookie', async () => {
    expect(await theirs.textContent('p')).to.equal('cookies: undefined');
    expect(await theirs.evaluate('document.cookie')).to.equal('');
    expect(await isSignedIn()).to.equal(true);
  });

  it('makes the console do nothing, although the browser sends the cookie along', async () => {
    const id = sandbox.sandboxId;
    await theirs.evaluate(
      ([origin, id]) => {
        const post = { method: 'POST', mode: 'no-cors', credentials: 'include', body: '{}' };
        fetch(`${origin}/api/sandboxes/${id}/pause`, post).catch(() => {});
        fetch(`${origin}/session`, post).catch(() => {});
        fetch(`${origin}/api/team/me`, { credentials: 'include' }).catch(() => {});
        new WebSocket(`${origin.replace('https', 'wss')}/inside/team/${id}/terminal`);
        open(`${origin}/inside/team/${id}/processes`);
        const image = Object.assign(new Image(), { referrerPolicy: 'no-referrer' });
        image.src = `${origin}/api/team/sandboxes`;
        const form = document.body.appendChild(document.createElement('form'));
        const action = `${origin}/api/admin/sandboxes/${id}/pause`;
        Object.assign(form, { method: 'post', target: '_blank', action }).submit();
      },
      [origin, id],
    );
    const routes = [
      `POST /api/sandboxes/${id}/pause`,
      'POST /session',
      'GET /api/team/me',
      `GET /inside/team/${id}/terminal`,
      `GET /inside/team/${id}/processes`,
      'GET /api/team/sandboxes',
      `POST /api/admin/sandboxes/${id}/pause`,
    ];
    const refused = routes.map((route) => ({ route, hadCookie: true, status: 403 }));
    await until(() => expect(answers).to.include.deep.members(refused));
    expect((await sandbox.getInfo()).state).to.equal('running');
  });

  it('cannot frame the console', async () => {
    await theirs.evaluate((origin) => {
      const frame = Object.assign(document.createElement('iframe'), { src: origin });
      document.body.append(frame);
      return new Promise((resolve) => (frame.onload = () => resolve(true)));
    }, origin);
    const frame = theirs.mainFrame().childFrames().at(-1);
    await until(() => frame.url().startsWith('chrome-error:'));
  });

  it('can link to the console, but keeps no handle on its window', async () => {
    const [popup] = await Promise.all([
      theirs.context().waitForEvent('page', (page) => page.url() === `${origin}/sandboxes`),
      theirs.evaluate(`void (window.handle = open('${origin}/sandboxes'))`),
    ]);
    await popup.getByText('The console').waitFor();
    expect(await popup.evaluate('window.opener')).to.equal(null);
    await until(() => theirs.evaluate('handle.closed'));
  });

  it('cannot plant a session of its own, though it can set other cookies', async () => {
    const context = own.context();
    const [{ name, value }] = await context.cookies(origin);
    await context.clearCookies();
    const names = [
      name,
      name.toLowerCase(),
      name.replace('__Host-', ''),
      `=${name}`,
      `\u2000${name}`,
    ];
    for (const planted of names) {
      const cookie = `${planted}=${value}; Domain=${domain}; Path=/; Secure`;
      await theirs.evaluate((cookie) => void (document.cookie = cookie), cookie);
    }
    await until(async () => (await own.evaluate('document.cookie')).includes(value));
    expect(await isSignedIn()).to.equal(false);
  });
});
