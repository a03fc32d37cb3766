import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { run } from '../../infra/local/host/command.ts';
import { viaDomain } from '../../infra/local/index.ts';
import { api } from '../support/api.ts';
import { NEWEST, pythonWith } from './clients/python.ts';

const script = (name) => join(import.meta.dirname, 'clients', name);
const versionOf = (name) =>
  JSON.parse(readFileSync(`node_modules/${name}/package.json`, 'utf8')).version;

const js = (name) => ({
  column: `JS ${versionOf(name)}`,
  command: async () => [process.execPath, '--import=tsx', script('sdk.js'), name],
});
const python = (version, interpreterVersion) => ({
  column: `Python ${version}`,
  command: async (mode) => [
    await pythonWith(`e2b==${version}`, `e2b-code-interpreter==${interpreterVersion}`),
    script('sdk.py'),
    mode,
  ],
});

/** One column of the table in the docs, by feature. */
function documented(column) {
  const [table] = /^\| Feature .*?\n\n/ms.exec(readFileSync('docs/compatibility.md', 'utf8'));
  const [header, , ...rows] = table
    .trim()
    .split('\n')
    .map((row) => row.split('|').map((cell) => cell.trim()));
  return Object.fromEntries(rows.map((row) => [row[1], row[header.indexOf(column)]]));
}

/** The message has each difference whole, since a parallel run prints no diff. */
function expectOutcomes(printed, expected) {
  const outcomes = JSON.parse(printed);
  const odd = Object.entries(outcomes).filter(([name, outcome]) => outcome !== expected[name]);
  expect(outcomes, odd.flat().join('\n')).to.eql(expected);
}

function holdsOnLoopback({ column, command }) {
  it(`holds for ${column} on the loopback URLs`, async () => {
    expectOutcomes(await run(await command('sync')), documented(column));
  });
}

function holdsThroughIngress({ column, command }) {
  it(`holds for ${column} through the Ingress`, async () => {
    const expected = Object.entries(documented(column)).map(([name, cell]) => [
      name,
      cell.replace('domain', 'yes'),
    ]);
    expectOutcomes(await viaDomain(await command('async')), Object.fromEntries(expected));
  });
}

describe('the compatibility table', function () {
  this.timeout(300_000);
  const newestJs = js('e2b');
  const newestPython = python(NEWEST.e2b, NEWEST.interpreter);
  after(() => api('DELETE', '/templates/built'));

  holdsOnLoopback(newestJs);
  holdsThroughIngress(newestPython);

  describe('in its other columns and routes @long', () => {
    // It takes over a minute and no CPU, so it runs beside the rest.
    let silence;
    before(
      () => void (silence = viaDomain([process.execPath, script('silence.js')]).catch(String)),
    );

    holdsThroughIngress(newestJs);
    holdsOnLoopback(newestPython);
    for (const oldest of [js('e2b-oldest'), python('2.7.0', '2.3.0')]) {
      holdsOnLoopback(oldest);
      holdsThroughIngress(oldest);
    }

    it('holds for a command, an upload and a WebSocket that are silent for over a minute', async () => {
      expect(await silence).to.equal('["woke","before after","echo"]\n');
    });
  });
});
