import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { api } from '../../support/api.ts';
import { expectAccessible, expectToFitWindow, useConsole } from '../../support/console.ts';
import { until } from '../../support/until.ts';

const HOSTILE = '<img src=x onerror=alert(1)>';

describe("the console's family tree @long", () => {
  const open = useConsole();
  let key, source, fork, name, clone;
  const call = async (method, path, body?) =>
    (await api(method, path, { body, key: key.key })).body;
  before(async () => {
    key = (await api('POST', '/api-keys', { body: { name: HOSTILE } })).body;
    name = `tree-${key.id.slice(0, 8)}`;
    const sandbox = await Sandbox.create({ apiKey: key.key });
    source = sandbox.sandboxId;
    await sandbox.files.write('/tmp/note', 'from the source');
    fork = (await call('POST', `/sandboxes/${source}/fork`, { timeout: 300 }))[0].sandbox.sandboxID;
    await call('POST', `/sandboxes/${fork}/snapshots`, { name });
    await sandbox.kill();
  });
  after(async () => {
    await call('DELETE', `/templates/${name}`);
    for (const id of [source, fork, clone]) await call('DELETE', `/sandboxes/${id}`);
    await api('DELETE', `/api-keys/${key.id}`);
  });

  it('is walked by keyboard, creates a sandbox from a snapshot, and deletes that', async () => {
    const page = await open(`/snapshots?search=${source}`, { apiKey: key.key });
    const details = page.getByRole('region', { name: 'Selected' });
    const lines = page.getByRole('treeitem');
    const shows = (...patterns: string[]) =>
      until(async () => {
        const texts = await lines.allTextContents();
        return (
          texts.length === patterns.length && texts.every((text, at) => text.match(patterns[at]))
        );
      });
    const press = async (...keys: string[]) => {
      for (const each of keys) await page.keyboard.press(each);
    };
    await shows(`${source}Sandbox.*Ended`, `${fork}Fork.*Running`, `${name}Snapshot`);

    await lines.first().focus();
    await press('ArrowDown', 'ArrowLeft');
    await shows(source, fork);
    await press('ArrowRight');
    await shows(source, fork, name);
    await press('End');
    await details.getByRole('heading', { name }).waitFor();
    await details.getByText(HOSTILE).waitFor();
    await page.waitForURL(/selected=cp-/);
    await expectAccessible(page);

    await press('Enter');
    await page.getByRole('dialog').getByLabel('Template').waitFor();
    await page.getByRole('dialog').getByRole('button', { name: 'Create', exact: true }).click();
    await page.waitForURL(/\/sandboxes\/\w+/);
    clone = new URL(page.url()).pathname.split('/')[2];
    const made = await Sandbox.connect(clone, { apiKey: key.key });
    expect(await made.files.read('/tmp/note')).to.equal('from the source');

    await page.emulateMedia({ colorScheme: 'dark' });
    await page.setViewportSize({ width: 380, height: 800 });
    await page.goBack();
    await shows(source, fork, name, `${clone}Clone`);
    await expectAccessible(page);
    await expectToFitWindow(page);

    await details.getByRole('button', { name: 'Delete' }).click();
    expect(await call('GET', `/snapshots?name=${name}`)).to.have.length(1);
    await page.getByRole('dialog').getByRole('button', { name: 'Delete' }).click();
    await shows(source, fork, 'cp-.*Deleted', clone);
    await until(async () => (await call('GET', `/snapshots?name=${name}`)).length === 0);
  });
});
