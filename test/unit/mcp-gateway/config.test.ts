import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import fc from 'fast-check';
import { CATALOG } from '../../../services/mcp-gateway/catalog.ts';
import { readConfig } from '../../../services/mcp-gateway/config.ts';
import { redactor } from '../../../services/mcp-gateway/log.ts';

const ROOT = join(import.meta.dirname, '../../..');
const read = (config: unknown) => readConfig(JSON.stringify(config));

describe('the mcp option', () => {
  it('turns options into variables, flags and folders, and leaves out empty ones', () => {
    const [redis, filesystem] = read({
      redis: { host: 'db', port: 6380, pwd: 'pw', ssl: true, clusterMode: false, caPath: '' },
      filesystem: { paths: ['/a b', '/$(c)'] },
    });
    expect(redis.args).to.eql(['--host', 'db', '--port', '6380', '--ssl']);
    expect(redis.env).to.eql({ REDIS_PWD: 'pw' });
    expect(filesystem).to.deep.include({ args: ['/a b', '/$(c)'], folders: ['/a b', '/$(c)'] });
  });

  it("reads a repository's commands as either SDK spells them", () => {
    const envs = { KEY: 'k' };
    const [server] = read({ 'github/acme/a.js': { runCmd: 'run', installCmd: 'make', envs } });
    expect(server).to.deep.include({
      source: { repository: 'acme/a.js' },
      runCmd: 'run',
      installCmd: 'make',
      env: envs,
    });
    expect(read({ 'github/acme/a.js': { run_cmd: 'run', install_cmd: 'make', envs } })).to.eql([
      server,
    ]);
  });

  for (const [config, cause] of [
    [{ githubOfficial: { token: 'SECRET' } }, 'does not support the MCP server "githubOfficial"'],
    [{ constructor: {} }, 'does not support the MCP server "constructor"'],
    [{ 'github/acme/..': { runCmd: 'x' } }, 'does not support the MCP server "github/acme/.."'],
    [{ 'github/acme/a/b': { runCmd: 'x' } }, 'does not support the MCP server "github/acme/a/b"'],
    [{ 'github/acme/a': { envs: { KEY: 'SECRET' } } }, 'github/acme/a: runCmd: '],
    [{ 'github/acme/a': { runCmd: 'x', branch: 'SECRET' } }, 'Unrecognized key: "branch"'],
    [{ exa: { key: 'SECRET' } }, 'exa has no option "key". It takes apiKey'],
    [{ exa: { apiKey: ['SECRET'] } }, 'exa.apiKey: must be a string, number or boolean'],
    [{ exa: { apiKey: 'SECRET\0' } }, 'exa.apiKey: must have no NUL'],
    [{ exa: 'SECRET' }, 'exa: must be an object'],
    [{ filesystem: { paths: ['--SECRET'] } }, 'filesystem.paths: 0: must be an absolute path'],
    [{ neo4jMemory: { transport: 'http' } }, 'neo4jMemory.transport: Invalid input'],
    [Object.fromEntries([...Array(65).keys()].map((n) => [n, {}])), 'at most 64 servers'],
  ] as const) {
    it(`is refused, without a value, with: ${cause}`, () => {
      expect(() => read(config))
        .to.throw(cause)
        .with.property('message')
        .that.does.not.include('SECRET');
    });
  }

  it('is not quoted when it is not JSON', () => {
    expect(() => readConfig('{"exa": SECRET')).to.throw(/^The config is not JSON$/);
  });
});

describe('the catalog of MCP servers', () => {
  it("has only names that the SDK's types have, and every option that they give each", () => {
    const types = readFileSync(join(ROOT, 'node_modules/e2b/dist/index.d.ts'), 'utf8');
    const fieldsOf = (type: string) => {
      const body = types.split(`\ninterface ${type} {`)[1].split(/^}$|\n}/m)[0];
      return new Map([...body.matchAll(/^ {2}(\w+)\??: (.+);$/gm)].map(([, ...f]) => f as never));
    };
    const servers = fieldsOf('McpServer');
    expect([...servers.keys()]).to.include.members(Object.keys(CATALOG));
    for (const [name, { options = {} }] of Object.entries(CATALOG)) {
      const inSdk = [...fieldsOf(servers.get(name) as string).keys()];
      expect(Object.keys(options), name).to.include.members(inSdk);
    }
  });

  it('is listed in the manual', () => {
    const section = readFileSync(join(ROOT, 'docs/mcp.md'), 'utf8').split('## Catalog')[1];
    const rows = section.match(/^\| (npm|PyPI) .*/gm)!.join();
    expect(rows.match(/(?<=`)\w+(?=`)/g)).to.have.members(Object.keys(CATALOG));
  });
});

describe("an MCP server's output", () => {
  it('loses each secret, also where it is quoted or in a URL, and keeps short settings', () => {
    const redact = redactor({ pwd: 'a"b/', privateKey: 'line one\nline two', port: '6379' });
    expect(redact('a"b/ "a\\"b/" //u:a%22b%2F@db:6379 line two')).to.equal(
      '[pwd] "[pwd]" //u:[pwd]@db:6379 [privateKey]',
    );
  });

  it('never shows a secret, whatever its characters', () => {
    const secret = fc.string({ minLength: 8 });
    fc.assert(
      fc.property(secret, fc.string(), (value, around) => {
        expect(redactor({ url: value })(`${around}é${value}é${around}`)).to.not.include(value);
      }),
      { seed: 1 },
    );
  });
});
