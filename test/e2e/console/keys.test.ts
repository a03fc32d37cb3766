import { expect } from 'chai';
import { CONFIG_MAPS, NAMESPACES } from '../../../services/platform/kube/resources.ts';
import { api } from '../../support/api.ts';
import { createNamespace, kube } from '../../support/cluster.ts';
import { expectAccessible, useConsole } from '../../support/console.ts';
import { until } from '../../support/until.ts';
import { SYSTEM } from '../rollout.ts';

const HOSTILE = '<img src=x onerror=alert(1)>';

describe("the console's keys @long", () => {
  const open = useConsole();
  let team, first;

  const keysOfTeam = async () => (await api('GET', `/api-keys?teamName=${team}`)).body;
  const settings = async () => (await api('GET', '/team/settings', { key: first.key })).body;
  const statusWith = async (key) => (await api('GET', '/team/me', { key })).status;

  before(async () => {
    team = await createNamespace();
    first = (await api('POST', '/api-keys', { body: { name: HOSTILE, teamName: team } })).body;
  });
  after(async () => {
    for (const { id } of await keysOfTeam()) await api('DELETE', `/api-keys/${id}`);
    const map = await kube.get(CONFIG_MAPS, `${SYSTEM}/sandbar-team-${team}`);
    if (map) await kube.delete(CONFIG_MAPS, map);
    await kube.delete(NAMESPACES, await kube.get(NAMESPACES, `/${team}`), { evenIfChanged: true });
  });

  /** Chooses an act in a key's menu. */
  async function act(page, name, label) {
    await page.getByRole('button', { name: `Actions for ${name}` }).click();
    await page.getByRole('menuitem', { name: label }).click();
  }
  const submit = (page, name) => page.getByRole('dialog').getByRole('button', { name }).click();
  async function takeSecret(page) {
    const secret = await page.getByRole('group', { name: 'API key', exact: true }).textContent();
    await submit(page, 'Done');
    await page.getByRole('dialog').waitFor({ state: 'detached' });
    expect(await page.content()).not.to.include(secret);
    return secret;
  }

  it('lets an admin bound a team, and make, bound, rotate and delete its keys', async () => {
    const page = await open('/keys');
    await page.getByRole('link', { name: team }).waitFor();
    await expectAccessible(page);
    await page.getByRole('link', { name: team }).click();

    await page.getByRole('button', { name: 'Edit team quota' }).click();
    await page.getByLabel('Memory, running (GiB)').fill('1.5');
    await submit(page, 'Save quota');
    const meter = page.getByRole('meter', { name: 'Memory, running' });
    expect(await meter.getAttribute('aria-valuetext')).to.equal('0 B of 1.5 GiB');
    await until(async () =>
      expect((await settings()).quota?.limits).to.eql([
        { dimension: 'limits.memory', scope: 'running', limit: 1536 },
      ]),
    );

    await page.getByRole('button', { name: 'Create key' }).click();
    await page.getByLabel('Key name').fill('deploy');
    await submit(page, 'Create key');
    const secret = await takeSecret(page);
    await page.getByText(`e2b_6f…${secret.slice(-4)}`).waitFor();
    const listed = () =>
      until(async () => (await keysOfTeam()).find(({ name }) => name === 'deploy'));
    expect((await listed()).lastUsed).to.equal(null);
    expect(await statusWith(secret)).to.equal(200);
    await until(async () => (await listed()).lastUsed);

    await act(page, 'deploy', 'Edit quota');
    await page.getByLabel('Sandboxes, with paused').fill('3');
    await submit(page, 'Save quota');
    const row = page.getByRole('row').filter({ hasText: 'deploy' });
    const limit = row.getByRole('meter', { name: 'Sandboxes, with paused' });
    expect(await limit.getAttribute('aria-valuetext')).to.equal('0 of 3');

    await act(page, 'deploy', 'Rotate');
    await submit(page, 'Rotate');
    const rotated = await takeSecret(page);
    await until(async () => (await statusWith(rotated)) === 200);
    await until(async () => (await statusWith(secret)) === 401);

    await act(page, 'deploy', 'Delete');
    await submit(page, 'Delete');
    await row.waitFor({ state: 'detached' });
    await until(async () => (await statusWith(rotated)) === 401);
  });

  it('shows a key its own team, with names as text, and asks before it shares', async () => {
    const viewport = { width: 380, height: 800 };
    const page = await open('/keys', { apiKey: first.key, colorScheme: 'dark', viewport });
    await page.getByRole('table').getByText(HOSTILE, { exact: true }).waitFor();
    const box = page.getByRole('checkbox', { name: 'Keys share' });
    await box.waitFor();
    expect(await page.getByRole('button', { name: 'Edit team quota' }).count()).to.equal(0);
    await expectAccessible(page);

    await box.click();
    await page.getByRole('dialog', { name: 'Share among all keys?' }).waitFor();
    expect((await settings()).sharing).to.equal(false);
    await submit(page, 'Share');
    await until(() => box.isChecked());
    await until(async () => (await settings()).sharing);

    await page.goto('/keys/admin');
    await page.getByText("Only an admin can manage another team's keys").waitFor();
  });
});
