// `sandbar create`: takes a sandbox from a pool, or starts an update of sandboxes in use.
import { Option } from 'commander';
import { LABEL } from '../../../crds/labels.ts';
import { SANDBOX_CLAIM } from '../../../crds/sandbox-claim.ts';
import { sdkFor } from '../../../infra/rollout/client.ts';
import { SANDBOX_CLAIMS, SANDBOX_SETS, SANDBOXES } from '../../domain/kinds.ts';
import { isReservedKey, truncateName } from '../../domain/sandbox/pool.ts';
import { hasStatus } from '../../platform/kube/errors.ts';
import { withEndpoints } from '../endpoints.ts';
import { interruptible } from '../interrupt.ts';
import {
  addPair,
  clusterCommand,
  KIND_SPELLINGS,
  outputOption,
  parseObjectName,
  timeoutOption,
} from '../options.ts';
import {
  pollUntil,
  printError,
  printNote,
  printResult,
  terminalSafe,
  type OutputOptions,
} from '../output.ts';
import { findSandbox, sandboxRow } from '../sandboxes.ts';
import { openTarget, readObject, type CliTarget, type TargetOptions } from '../target.ts';
import {
  blockerLines,
  parseImages,
  readUpdateStatus,
  startUpdate,
  summarizeUpdate,
  waitForUpdate,
} from '../updates.ts';

/** How long to wait for a sandbox. The API and the controller time out sooner, and can say why. */
const CREATE_TIMEOUT_MS = 300_000;
const NOTE_AFTER_MS = 2000;

type Pairs = Record<string, string>;

/** The sandbox that the user asks for. */
interface CreateRequest {
  readonly template: string;
  readonly timeoutMs: number;
  readonly env?: Pairs;
  readonly metadata?: Pairs;
  readonly label?: Pairs;
}

interface Options
  extends TargetOptions, OutputOptions, Pick<CreateRequest, 'env' | 'metadata' | 'label'> {
  readonly timeout: number;
  readonly claim?: boolean;
  readonly selector?: string;
  readonly recreate?: boolean;
  readonly wait?: boolean;
}

const forSandbox = (flags: string, description: string) =>
  new Option(flags, description).helpGroup('For a sandbox:');
const pairs = (flags: string, description: string) =>
  forSandbox(`${flags} <NAME=VALUE>`, `${description}; may be repeated`).argParser(addPair);
const forUpdate = (flags: string, description: string) =>
  new Option(flags, description).helpGroup('For suo:');

export const createCommand = () =>
  clusterCommand('create', [
    'id=$(sandbar create base --timeout 1h -e MODE=test -m job=42)',
    'sandbar create base -n team --claim --label app=web',
    'sandbar create suo -l app=web main=python:3.14 --wait',
  ])
    .usage('TEMPLATE [options]\n       sandbar create suo -l SELECTOR CONTAINER=IMAGE... [options]')
    .argument('<template>', "a pool's name, or suo for a SandboxUpdateOps", parseObjectName)
    .argument('[images...]', 'for suo: CONTAINER=IMAGE')
    .addOption(timeoutOption('how long the sandbox lives, or --wait waits'))
    .addOption(outputOption())
    .addOption(pairs('-e, --env', 'a variable for its commands'))
    .addOption(pairs('-m, --metadata', 'metadata'))
    .addOption(pairs('--label', 'a label for the Sandbox and its pod'))
    .addOption(forSandbox('--claim', 'by a SandboxClaim: the E2B API will not know the sandbox'))
    .addOption(forUpdate('-l, --selector <labels>', 'the sandboxes in use to give new pods'))
    .addOption(forUpdate('--recreate', 'erase their files, but for volume claims'))
    .addOption(forUpdate('-w, --wait', 'wait until the update has ended'))
    .action((template: string, images: string[], options: Options) =>
      KIND_SPELLINGS.update.includes(template)
        ? createUpdate(images, options)
        : createSandbox(template, images, options),
    );

/** Throws if an option of the verb's other form was given. */
function refuseOptions(options: Options, names: readonly (keyof Options)[], form: string): void {
  const given = names.find((name) => name in options);
  if (given) throw new Error(`--${given} is not an option of \`create ${form}\`.`);
}

async function createSandbox(template: string, extra: string[], options: Options) {
  refuseOptions(options, ['selector', 'recreate', 'wait'], 'TEMPLATE');
  if (extra.length > 0) throw new Error(`Unexpected "${extra[0]}". For a variable, use -e.`);
  const target = await openTarget(options);
  const request = { ...options, template, timeoutMs: options.timeout };
  await interruptible(async (signal) => {
    const sandbox = await (options.claim ? createByClaim : createByApi)(target, request, signal);
    const row = sandboxRow(sandbox, Date.now());
    printResult(options, row, [row.id]);
  });
}

async function createUpdate(words: string[], options: Options): Promise<void> {
  refuseOptions(options, ['env', 'metadata', 'label', 'claim'], 'suo');
  const { selector, wait, timeout } = options;
  if (!selector) throw new Error('Give -l with the labels of the sandboxes to update.');
  const images = parseImages(words);
  const target = await openTarget(options);
  const name = await startUpdate(target, selector, images, options);
  const done = `sandboxupdateops.agents.kruise.io/${name} created`;
  if (!wait) return printResult(options, await readUpdateStatus(target, name), [done]);
  printNote(done);
  const status = await waitForUpdate(target, name, timeout);
  printResult(options, status, [summarizeUpdate(status)]);
  if (status.phase !== 'Failed' && !status.halted) return;
  printError(['The update failed.', ...blockerLines(status.causes).map(terminalSafe)].join('\n'));
}

/**
 * Throws unless the only pool of this name is in the target's namespace: the E2B API takes a template
 * from any.
 */
async function requireOnlyPool({ kube, namespace }: CliTarget, name: string): Promise<void> {
  const { items } = await kube.list(SANDBOX_SETS, { name }).catch((cause) => {
    if (!hasStatus(cause, 403)) throw cause;
    throw new Error(`${cause.message}\nWith rights in one namespace, add --claim.`, { cause });
  });
  const others = items.map(({ metadata }) => metadata.namespace).filter((ns) => ns !== namespace);
  if (others.length === items.length) {
    const hint = others.length > 0 ? ` Give -n: there is one in ${others.join(', ')}.` : '';
    throw new Error(`There is no pool "${name}" in the namespace ${namespace}.${hint}`);
  }
  if (others.length > 0) {
    throw new Error(
      `A pool "${name}" is also in ${others.join(', ')}, and the E2B API cannot be told which to use. Add --claim to take from ${namespace}.`,
    );
  }
}

/** Creates a sandbox through the E2B API, so that the SDKs can connect to it. */
async function createByApi(target: CliTarget, request: CreateRequest, signal: AbortSignal) {
  const { template, timeoutMs, env, label = {} } = request;
  await requireOnlyPool(target, template);
  const isEndless = timeoutMs === Infinity;
  const metadata = {
    ...request.metadata,
    ...Object.fromEntries(Object.entries(label).map(([key, value]) => [`label:${key}`, value])),
    ...(isEndless && { 'e2b.agents.kruise.io/never-timeout': 'true' }),
  };
  const { sandboxId } = await withEndpoints(target, async (endpoints) => {
    const { Sandbox, options } = await sdkFor(endpoints);
    const slow = setTimeout(
      () => printNote(`  … Waiting for a sandbox of ${template}`),
      NOTE_AFTER_MS,
    );
    return Sandbox.create(template, {
      ...options,
      metadata,
      envs: env,
      requestTimeoutMs: CREATE_TIMEOUT_MS,
      signal,
      timeoutMs: isEndless ? undefined : timeoutMs,
    }).finally(() => clearTimeout(slow));
  });
  return findSandbox(target, sandboxId);
}

/**
 * Creates a sandbox through a SandboxClaim, which is deleted afterwards: it holds the env vars in
 * plain text.
 */
async function createByClaim(target: CliTarget, request: CreateRequest, signal: AbortSignal) {
  const { kube, namespace } = target;
  const { template, timeoutMs, env, metadata = {}, label } = request;
  const reserved = Object.keys(metadata).find(isReservedKey);
  if (reserved) throw new Error(`The metadata key ${reserved} has no effect with --claim.`);
  await readObject(target, SANDBOX_SETS, template);
  const shutdownTime =
    timeoutMs === Infinity ? undefined : new Date(Date.now() + timeoutMs).toISOString();
  const spec = { templateName: template, shutdownTime, envVars: env, labels: label };
  const claim = await kube.create(SANDBOX_CLAIMS, {
    metadata: { namespace, generateName: `${truncateName(template, 50)}-` },
    spec: SANDBOX_CLAIM.spec.parse({ ...spec, annotations: metadata }),
  });
  const name = claim.metadata.name;
  try {
    const { status } = await pollUntil({
      look: () => readObject(target, SANDBOX_CLAIMS, name),
      isOver: ({ status }) => status?.phase === 'Completed',
      progress: ({ status }) => (status?.message ? [status.message] : []),
      timeoutMs: CREATE_TIMEOUT_MS,
      signal,
    });
    const labelSelector = `${LABEL.claimName}=${name}`;
    const { items } = await kube.list(SANDBOXES, { namespace, labelSelector });
    const sandbox = items.find((each) => !each.metadata.deletionTimestamp);
    if (sandbox && status?.claimedReplicas) return sandbox;
    throw new Error(`No sandbox of ${template} was delivered: ${status?.message}`);
  } finally {
    await kube.delete(SANDBOX_CLAIMS, claim, { evenIfChanged: true });
  }
}
