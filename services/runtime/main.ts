import './base64.ts';
import { access, readFileSync } from 'node:fs';
import { Socket } from 'node:net';
import { join } from 'node:path';
import { PORTS } from '../../crds/ports.ts';
import { parseEnviron, withoutKubernetes } from '../protocol/runtime/environment.ts';
import { decodeInitKey } from '../protocol/runtime/init.ts';
import {
  IDENTITY_FILE,
  MUTUAL_TLS_MODE,
  RUNTIME_DIR,
  RUNTIME_ENV,
  STATE_DIR,
  VOLUME_FILES,
} from '../protocol/runtime/layout.ts';
import { RUNTIME_STATE_FOLDER } from '../protocol/runtime/readings.ts';
import { prepareContainer } from './container.ts';
import { toRuntimeError } from './errors.ts';
import { createRuntimeServer } from './http/server.ts';
import { behindMutualTls } from './http/tls.ts';
import { RuntimeLog } from './log.ts';
import { PodCredentials } from './pod-credentials.ts';
import { readingsFile } from './readings-file.ts';
import { Runtime } from './runtime.ts';
import { writeSandboxFiles } from './sandbox-files.ts';
import { isRestoring, SupervisorLink } from './supervisor/link.ts';
import { readTemplateFile } from './template.ts';
import { warmUp } from './warm-up.ts';

/** Long enough for the sandbox's first command to go ahead of the background work. */
const BACKGROUND_DELAY_MS = 200;
/** A restored sandbox that is unclaimed after this long is a pool's, with time for a warm-up. */
const LATE_WARM_UP_MS = 1000;

/** Where the launcher puts the container's variables, which are not meant for our Node. */
const VARIABLES_FD = 0;
/** A socket, on which the launcher names each supervisor. */
const LAUNCHER_FD = 3;

// The launcher starts the supervisor once all our threads have their PIDs. The first asynchronous
// file call makes the last of them.
access('/', () => {});
const launcher = new Socket({ fd: LAUNCHER_FD }).on('error', () => {});
launcher.write('.');

function requireVariable(name: string): string {
  const value = process.env[name];
  if (value) return value;
  console.error(`The runtime needs the variable ${name}.`);
  process.exit(2);
}

const stateDir = join(STATE_DIR, RUNTIME_STATE_FOLDER);
const log = new RuntimeLog(readingsFile(stateDir, 'logs'));
const report = (message: string) => (error: unknown) => {
  log.write('error', message, { reason: toRuntimeError(error).message });
  console.error(`${message}:`, error);
};
// A restart would cut every command off from its readers, which is worse than one failed request.
process.on('uncaughtException', report('Unexpected error in the runtime'));
// Left alone, this signal opens Node's debugger, and so the runtime's rights, to any local user.
process.on('SIGUSR1', () => {});
process.umask(0o022);

const podUid = requireVariable(RUNTIME_ENV.podUid);
const initKey = decodeInitKey(requireVariable(RUNTIME_ENV.initKey));
const given = {
  variables: withoutKubernetes(parseEnviron(readFileSync(VARIABLES_FD, 'utf8'))),
  workdir: process.argv[2] ?? '/',
};
const link = new SupervisorLink();

function loadBuiltTemplate() {
  try {
    return process.env[RUNTIME_ENV.built] ? readTemplateFile() : undefined;
  } catch (error) {
    report("The template's settings are lost")(error);
  }
}

const tlsMode = process.env[RUNTIME_ENV.mutualTls];
const tlsDir = process.env[RUNTIME_ENV.agentless] ? stateDir : RUNTIME_DIR;
const credentials = tlsMode ? new PodCredentials(join(tlsDir, VOLUME_FILES.tls)) : undefined;

const runtime = new Runtime({
  podUid,
  initKey,
  stateDir,
  identityFile: IDENTITY_FILE,
  onInit: ({ envVars }) => writeSandboxFiles(STATE_DIR, envVars),
  container: prepareContainer(given, STATE_DIR, log),
  log,
  credentials,
  link,
  onClaimed: () =>
    setTimeout(() => {
      runtime.metrics.record();
      runtime.memory.start();
    }, BACKGROUND_DELAY_MS),
});
runtime.metrics.copy = readingsFile(stateDir, 'metrics');

try {
  runtime.restore();
} catch (error) {
  report('The saved claim is unreadable, so the runtime waits for /init')(error);
}

async function warmUpUnlessClaimed(): Promise<void> {
  if (runtime.claims.claimed || isRestoring()) return;
  const folder = join(stateDir, 'warm-up');
  await warmUp(runtime.container, link, folder).catch(report('The warm-up failed'));
}

let owesWarmUp = isRestoring();

link.follow(launcher, async (supervisor) => {
  await runtime.adopt(supervisor, prepareContainer(given, STATE_DIR, log), loadBuiltTemplate());
  if (owesWarmUp) setTimeout(warmUpUnlessClaimed, LATE_WARM_UP_MS);
  owesWarmUp = false;
});
await warmUpUnlessClaimed();

const http = createRuntimeServer(runtime);
const server = credentials
  ? behindMutualTls(http, credentials, {
      required: tlsMode === MUTUAL_TLS_MODE.required,
      exposesLoopback: () => runtime.exposesLoopback,
    })
  : http;
server
  .once('error', (error) => {
    console.error(`The runtime cannot listen: ${error.message}`);
    process.exit(1);
  })
  .listen(PORTS.sandbox.runtime);
