// `mcp-gateway`, the command that E2B's SDKs run for the `mcp` option and for `addMcpServer`.
import { messageOf } from '../platform/errors.ts';
import { SERVE, startInBackground } from './background.ts';
import { CATALOG } from './catalog.ts';
import { readConfig, sourceOf } from './config.ts';
import { pull } from './install.ts';
import { Output } from './program.ts';

const USAGE = `Usage:
  mcp-gateway --config JSON   Start these servers, and serve them in the background
  mcp-gateway pull NAME...    Install servers ahead
  mcp-gateway list            Print the catalog's servers and their options`;

async function pullAll(names: string[]): Promise<void> {
  const sources = names.map((name) => [name, sourceOf(name)] as const);
  for (const [name, source] of sources) {
    await pull(name, source, new Output(name, {}, console.log));
    console.log(`${name} is installed`);
  }
}

function list(): void {
  for (const [name, entry] of Object.entries(CATALOG)) {
    const source = 'npm' in entry ? `npm:${entry.npm}` : `pypi:${entry.pypi}`;
    console.log(name, `${source}@${entry.version}`, ...Object.keys(entry.options ?? {}));
  }
}

async function main([verb, ...args]: string[]): Promise<void> {
  if (verb === SERVE && process.send) return (await import('./serve.ts')).serve();
  if (verb === 'list') return list();

  const isStart = verb === '--config' && args.length === 1;
  if (!isStart && !(verb === 'pull' && args.length > 0)) throw new Error(USAGE);
  if (process.getuid!() !== 0) throw new Error('mcp-gateway must be run as root');
  return isStart ? startInBackground(import.meta.filename, readConfig(args[0]!)) : pullAll(args);
}

await main(process.argv.slice(2)).catch((error: unknown) => {
  console.error(messageOf(error));
  process.exitCode = 1;
});
