// A real Chromium for tests and benchmarks: Debian's, from a tree in the cache.
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import axe from 'axe-core';
import { chromium, type Browser, type Page } from 'playwright-core';
import { shellQuote } from '../../infra/local/host/command.ts';
import { asRoot, inTree } from '../../infra/local/host/root.ts';
import { installTree } from '../../infra/local/parts/debian.ts';

/** Installs Chromium and its fonts, unless they are there. */
export const installChromium = () =>
  installTree(
    'chromium',
    ['chromium-headless-shell', 'fonts-inter', 'fonts-dejavu-core'],
    'Chromium',
  );

/** Starts Chromium. It finds no host but loopback and `*.localhost`, and sees the host's temporary folder. */
export async function launchChromium(args: readonly string[] = []): Promise<Browser> {
  const mounts = [{ from: tmpdir(), to: tmpdir(), writable: true }];
  const command = asRoot(
    inTree({ tree: await installChromium(), mounts }, ['chromium-headless-shell']),
  );
  const folder = await mkdtemp(join(tmpdir(), 'sandbar-chromium-'));
  const executablePath = join(folder, 'chromium');
  const script = `#!/bin/sh\nexec ${command.map(shellQuote).join(' ')} "$@"\n`;
  await writeFile(executablePath, script, { mode: 0o700 });
  try {
    return await chromium.launch({
      executablePath,
      args: [
        // sudo closes the pipes that Playwright would use otherwise.
        '--remote-debugging-port=0',
        '--disable-gpu',
        '--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
        ...args,
      ],
    });
  } finally {
    await rm(folder, { recursive: true });
  }
}

/** What axe finds wrong with a page as it stands, a line for each element. */
export async function accessibilityProblems(page: Page): Promise<string[]> {
  // Evaluated code is exempt from the page's content security policy.
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate<axe.AxeResults>(
    "axe.run({ resultTypes: ['violations'], preload: false })",
  );
  return violations.flatMap(({ id, nodes }) =>
    nodes.map(({ html, failureSummary }) => `${id}: ${html}: ${failureSummary}`),
  );
}
