// Fills the cache with the largest things that the long tests build or install. A test still makes
// what it does not find there, so this only saves time.
import { join } from 'node:path';
import { buildOnLocalImages } from '../infra/local/images/custom.ts';
import { buildProduct, PROJECT_ROOT } from '../infra/local/images/product.ts';
import { installQemu, installSystem } from './node/guest/parts.ts';
import { installChromium } from './support/chromium.ts';
import { fromRelease } from './upgrade/release.ts';

const buildFolder = (folder: string) => buildOnLocalImages({ context: join(PROJECT_ROOT, folder) });

await installChromium();
await buildProduct('code-interpreter', { full: true });
await buildProduct('desktop');
await buildProduct('mcp-gateway');
await buildFolder('examples/browser');
await buildFolder('examples/containers');

const release = await fromRelease('infra/local/images/product.ts');
await release.buildProduct('base');
await release.buildProduct('sandbar');

await installSystem();
await installQemu();
