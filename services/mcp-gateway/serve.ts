// The process that stays in the background, with the servers as its children.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { PORTS } from '../../crds/ports.ts';
import { messageOf } from '../platform/errors.ts';
import { Aggregator } from './aggregator.ts';
import type { StartReply, StartRequest } from './background.ts';
import type { ServerConfig } from './config.ts';
import { createMcpHttpServer } from './http.ts';
import { install } from './install.ts';
import { fileLog, type Log } from './log.ts';
import { Output } from './program.ts';
import { StdioServer } from './stdio-server.ts';

/** Where the SDKs' `getMcpToken` reads it. */
const TOKEN_FILE = '/etc/mcp-gateway/.token';
const LOG_FILE = '/var/log/mcp-gateway/gateway.log';

/** The SDKs give the command 60 s, and then report a timeout without its cause. */
const START_TIMEOUT_SECONDS = 55;

/** Installs and starts all servers at once. The first to fail, or to be late, fails them all. */
async function startServers(configs: ServerConfig[], log: Log, startedAt: number) {
  const starting = new Set<Output>();
  const started = Promise.all(
    configs.map(async (config) => {
      const output = new Output(config.name, config.secrets, log);
      starting.add(output);
      const server = new StdioServer(config.name, await install(config, output), output);
      await server.start();
      starting.delete(output);
      return server;
    }),
  );

  const leftMs = Math.max(0, startedAt + START_TIMEOUT_SECONDS * 1000 - Date.now());
  const aggregator = await Promise.race([
    started.then((servers) => Aggregator.of(servers)),
    sleep(leftMs),
  ]);
  if (aggregator) return aggregator;

  const limit = `within ${START_TIMEOUT_SECONDS} s`;
  const causes = [...starting].map((output) => output.failure(`was not ready ${limit}`).message);
  if (causes.length === 0) throw new Error(`A server did not list its tools ${limit}`);
  throw new Error(`${causes.join('\n')}\nA template can install servers ahead, with addMcpServer`);
}

async function start({ servers, token, startedAt }: StartRequest, log: Log): Promise<void> {
  for (const file of [TOKEN_FILE, LOG_FILE]) {
    await mkdir(path.dirname(file), { recursive: true, mode: 0o700 });
  }
  const aggregator = await startServers(servers, log, startedAt);
  await writeFile(TOKEN_FILE, token || randomUUID(), { mode: 0o600 });
  const listener = createMcpHttpServer(aggregator, TOKEN_FILE).listen(PORTS.sandbox.mcp);
  await once(listener, 'listening');
  log(`Serving ${servers.map(({ name }) => name).join(', ') || 'no servers'}`);
}

/** Takes a request from the command that started this process, and tells it how the start went. */
export async function serve(): Promise<void> {
  const log = fileLog(LOG_FILE);
  process.on('uncaughtExceptionMonitor', (error) => log(`The gateway crashed: ${error.stack}`));
  const [request] = (await once(process, 'message')) as [StartRequest];
  const reply: StartReply = await start(request, log).then(
    () => ({}),
    (error: unknown) => ({ error: messageOf(error) }),
  );
  if (reply.error) log(reply.error);
  process.send!(reply);
}
