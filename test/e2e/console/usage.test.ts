import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { api } from '../../support/api.ts';
import { createNamespace } from '../../support/cluster.ts';
import { expectAccessible, useConsole } from '../../support/console.ts';
import { until } from '../../support/until.ts';

const HOSTILE = '=cmd()<img src=x onerror=alert(1)>';

describe("the console's usage page @long", () => {
  const open = useConsole();
  let team, key;
  before(async () => {
    team = await createNamespace();
    key = (await api('POST', '/api-keys', { body: { name: HOSTILE, teamName: team } })).body;
  });
  after(() => key && api('DELETE', `/api-keys/${key.id}`));

  it("shows a team's usage by key and template, and downloads it, with names as text", async () => {
    const apiKey = key.key;
    const page = await open('/usage', { apiKey });
    await page.getByText('No usage in these days').waitFor();

    const sandbox = await Sandbox.create('base', { apiKey });
    try {
      await until(async () => (await api('GET', '/team/usage', { key: apiKey })).body.items[0]);
    } finally {
      await sandbox.kill();
    }
    await page.getByLabel('Period').selectOption('Last 7 days');
    await page.getByRole('cell', { name: HOSTILE }).waitFor();
    await page
      .getByRole('img', { name: /by day/ })
      .locator('canvas')
      .waitFor();
    expect(await page.getByRole('table').getByRole('row').count()).to.equal(2);
    await expectAccessible(page);

    const [download] = await Promise.all([
      page.waitForEvent('download'),
      page.getByRole('link', { name: 'Download CSV' }).click(),
    ]);
    expect(download.suggestedFilename()).to.match(/^usage-.*\.csv$/);
    expect(await text(await download.createReadStream()))
      .to.match(/^day,team,key,keyName,sandboxSeconds,/)
      .and.include(`,${team},${key.id},'${HOSTILE},`);

    await page.getByRole('button', { name: 'Template' }).click();
    await page.getByRole('cell', { name: 'base' }).waitFor();
    expect(new URL(page.url()).search).to.equal('?period=7&by=template');

    const admin = await open('/usage', { colorScheme: 'dark' });
    await admin.getByRole('table', { name: 'Usage by team' }).waitFor();
    await admin.goto(`/usage?team=${team}`);
    await admin.getByRole('cell', { name: HOSTILE }).waitFor();
    await expectAccessible(admin);
  });
});
