// The console, as its tests meet it: signed-in pages in Chromium, and plain requests.
import { expect } from 'chai';
import type { Browser, BrowserContextOptions, Page } from 'playwright-core';
import { Agent, fetch, type RequestInit } from 'undici';
import { accessibilityProblems, launchChromium } from './chromium.ts';
import { until } from './until.ts';

/** The cluster's console, or the one that `SANDBAR_TEST_CONSOLE_URL` names, such as `npm run console`. */
export function consoleUrl(): string {
  const url = process.env.SANDBAR_TEST_CONSOLE_URL ?? process.env.SANDBAR_CONSOLE_URL;
  if (!url) throw new Error('This cluster has no console');
  return url;
}

/** Not every resolver knows that `.localhost` is loopback. */
const loopback = new Agent({
  connect: {
    lookup: (_host, _options, found) => found(null, [{ address: '127.0.0.1', family: 4 }]),
  },
});

/** A request as the console's own page would make it. It follows no redirect. */
export function consoleFetch(path: string, init: RequestInit = {}, url = consoleUrl()) {
  const headers = { origin: url, 'sec-fetch-site': 'same-origin', ...(init.headers as object) };
  return fetch(url + path, { redirect: 'manual', dispatcher: loopback, ...init, headers });
}

/** Signs in with an API key, and gives the session as the value of a `Cookie` header. */
export async function sessionCookie(apiKey: string, url = consoleUrl()): Promise<string> {
  const headers = { 'content-type': 'application/json' };
  const body = JSON.stringify({ apiKey });
  const reply = await consoleFetch('/session', { method: 'POST', headers, body }, url);
  const text = await reply.text();
  if (!reply.ok) throw new Error(`Cannot sign in: ${reply.status} ${text}`);
  const cookies = reply.headers.getSetCookie().map((cookie) => cookie.split(';')[0]);
  return cookies.join('; ');
}

interface PageOptions extends BrowserContextOptions {
  /** The key to sign in with, or null to stay signed out. @default the admin's */
  readonly apiKey?: string | null;
}

/** A new page with cookies of its own, signed in and still blank. `page.goto` takes the console's paths. */
export async function newConsolePage(
  browser: Browser,
  { apiKey = process.env.E2B_API_KEY, baseURL = consoleUrl(), ...options }: PageOptions = {},
): Promise<Page> {
  const viewport = { width: 1280, height: 800 };
  const context = await browser.newContext({ baseURL, viewport, ...options });
  context.setDefaultTimeout(60_000);
  const page = await context.newPage();
  if (apiKey === null) return page;

  // The browser itself must take the cookie, so this signs in from an empty page of that origin.
  await page.route('/blank', (route) => route.fulfill({ contentType: 'text/html', body: '' }));
  await page.goto('/blank');
  const problem = await page.evaluate(async (body) => {
    const headers = { 'content-type': 'application/json' };
    const reply = await globalThis.fetch('/session', { method: 'POST', headers, body });
    return reply.ok ? undefined : reply.text();
  }, JSON.stringify({ apiKey }));
  if (problem !== undefined) throw new Error(`Cannot sign in: ${problem}`);
  await page.unrouteAll();
  return page;
}

/** Checks a loaded page with axe. It looks again after a problem, since a live page can change under axe. */
export async function expectAccessible(page: Page): Promise<void> {
  await page.getByRole('status', { name: 'Loading' }).first().waitFor({ state: 'detached' });
  await until(async () => expect(await accessibilityProblems(page)).to.eql([]));
}

export async function expectAccessibleInBothThemes(page: Page): Promise<void> {
  for (const colorScheme of ['dark', 'light'] as const) {
    await page.emulateMedia({ colorScheme, reducedMotion: 'reduce' });
    await expectAccessible(page);
  }
}

/** Checks that a page does not scroll sideways. Charts follow a new size a frame late. */
export const expectToFitWindow = (page: Page) =>
  until(async () =>
    expect(await page.evaluate('document.documentElement.scrollWidth')).to.be.at.most(
      page.viewportSize()!.width,
    ),
  );

/**
 * Call it in a `describe`. It gives a function that opens a path of the console, signed in. Chromium
 * starts at the first call, and pages are closed after each test. A test fails if one of its pages
 * threw, opened a dialog of the browser's, or broke the content security policy.
 */
export function useConsole(): (path?: string, options?: PageOptions) => Promise<Page> {
  let browser: Promise<Browser> | undefined;
  const pages: Page[] = [];
  const problems: string[] = [];

  afterEach(async () => {
    await Promise.all(pages.splice(0).map((page) => page.context().close()));
    expect(problems.splice(0), "the pages' errors").to.eql([]);
  });
  after(async () => (await browser)?.close());

  return async (path = '/', options) => {
    const page = await newConsolePage(await (browser ??= launchChromium()), options);
    pages.push(page);
    page.on('pageerror', (error) => problems.push(error.stack ?? error.message));
    page.on('console', (message) => {
      if (/Content.Security.Policy/i.test(message.text())) problems.push(message.text());
    });
    page.on('dialog', (dialog) => {
      if (dialog.type() !== 'beforeunload') problems.push(`A dialog opened: ${dialog.message()}`);
      dialog.accept().catch(() => {});
    });
    await page.goto(path);
    return page;
  };
}
