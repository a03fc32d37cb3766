// Runs this checkout's console against a running cluster's API. See docs/development.md.
import { createHash } from 'node:crypto';
import { parseArgs } from 'node:util';
import { LOOPBACK_CONSOLE_HOST } from '../crds/console.ts';
import { ConsoleSettings } from '../crds/settings.ts';
import { startConsole } from '../services/console/server.ts';
import { buildPages, PAGES_DIR } from './build-pages.ts';

const { values } = parseArgs({
  options: { port: { type: 'string', default: '0' }, watch: { type: 'boolean' } },
});
const { E2B_API_URL, E2B_SANDBOX_URL, E2B_API_KEY } = process.env;
if (!E2B_API_URL || !E2B_SANDBOX_URL || !E2B_API_KEY) {
  console.error('Name a cluster first: eval "$(npm run -s sandbar -- env)"');
  process.exit(2);
}

await buildPages(PAGES_DIR, { watch: values.watch });
const settings = ConsoleSettings.parse({
  ...process.env,
  MANAGER_URL: E2B_API_URL,
  GATEWAY_URL: E2B_SANDBOX_URL,
  PAGES_DIR,
});
// The same at each start, so that a restart signs nobody out.
const sessionSecret = createHash('sha256').update(`console ${E2B_API_KEY}`).digest();
const listen = { host: '127.0.0.1', port: Number(values.port) };
const { port } = await startConsole(settings, sessionSecret, listen);
console.log(`http://checkout.${LOOPBACK_CONSOLE_HOST}:${port}`);
