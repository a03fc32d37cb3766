import { randomBytes } from 'node:crypto';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ConsoleSettings } from '../../../crds/settings.ts';
import { startConsole } from '../../../services/console/server.ts';
import { createNamespace } from '../../support/cluster.ts';
import { aManager, caughtUp, simulatedPools } from '../managers.ts';
import { newSystem } from '../system.ts';
import { aProvider, CLIENT_ID } from './provider.ts';

/**
 * For the enclosing `describe`: an OIDC provider, a manager, and two replicas of the console. The group
 * `dev` is the team that has `pool`, `other` is another team, and `ops` are admins.
 */
export function signInRig() {
  const newPool = simulatedPools();
  const rig = { manager: {} };
  const consoles = [];
  let folder;

  before(async () => {
    folder = await mkdtemp(join(tmpdir(), 'sandbar-sign-in-'));
    const [provider, pool, otherTeam, system] = await Promise.all([
      aProvider(folder),
      newPool(2, 'fine', { pod: { terminationGracePeriodSeconds: 0 } }),
      createNamespace(),
      newSystem(),
    ]);
    const team = pool.metadata.namespace;
    const SIGN_IN = {
      issuer: provider.issuer,
      name: 'Example ID',
      clientId: CLIENT_ID,
      audiences: ['scripts'],
      groupsClaim: 'groups',
      teams: { [team]: ['dev'], [otherTeam]: ['other'], admin: ['ops'] },
    };
    const shared = { SIGN_IN, SIGN_IN_CA_FILE: provider.caFile };
    const manager = Object.assign(rig.manager, await aManager({ ...system, ...shared }));
    const settings = {
      ...ConsoleSettings.parse({ MANAGER_URL: manager.url, GATEWAY_URL: manager.url }),
      ...shared,
      SIGN_IN_SECRET_FILE: provider.secretFile,
      PAGES_DIR: join(folder, 'pages'),
    };
    const secret = randomBytes(32);
    const listen = { host: '127.0.0.1', port: 0 };
    while (consoles.length < 2) consoles.push(await startConsole(settings, secret, listen));
    const urls = consoles.map(({ port }) => `http://console.localhost:${port}`);
    provider.register(urls.map((url) => `${url}/session/oidc/callback`));
    Object.assign(rig, { provider, pool, team, otherTeam, urls, settings });
    await pool.full();
    await caughtUp(manager);
  });
  afterEach(() => Object.assign(rig.provider, { isDown: false, tokenSeconds: 3600, acts: [] }));
  after(async () => {
    await Promise.all([...consoles.map((each) => each.close()), rig.manager.stop?.()]);
    rig.provider?.stop();
    await rm(folder, { recursive: true });
  });
  return rig;
}
