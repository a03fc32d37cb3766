// `sandbar snapshot` and `sandbar fork`.
import type { SandboxDetail } from '../../protocol/api/sandboxes.ts';
import { withApi, type ApiClient, type ApiOptions } from '../api-client.ts';
import {
  apiCommand,
  integerBetween,
  outputOption,
  parseObjectName,
  parseSeconds,
} from '../options.ts';
import { ownerLabel, printError, printNote, printResult, type OutputOptions } from '../output.ts';

interface Options extends ApiOptions, OutputOptions {
  readonly memory?: boolean;
}

const copyCommand = (name: string, examples: string[]) =>
  apiCommand(name, examples)
    .argument('<sandbox>', 'its ID', parseObjectName)
    .option('--memory', 'fail unless the processes can be kept')
    .option('--no-memory', 'keep only the files')
    .addOption(outputOption());

/** Posts to one of E2B's routes on a sandbox. Those answer only its owner, which an admin is told. */
async function postAsOwner<Reply>(api: ApiClient, id: string, route: string, body: object) {
  const { isOwn, owner, team } = await api.view<SandboxDetail>(`/sandboxes/${id}`);
  if (isOwn) return api.json<Reply>('POST', `/sandboxes/${id}/${route}`, { body });
  throw new Error(
    owner
      ? `Sandbox ${id} belongs to ${team}/${ownerLabel(owner)}, and only its owner can copy it. Use --api with that key.`
      : `Sandbox ${id} was not made through the E2B API. Save it with a Checkpoint.`,
  );
}

export const snapshotCommand = () =>
  copyCommand('snapshot', ['sandbar snapshot ID', 'sandbar snapshot ID ready:v2 --no-memory'])
    .argument('[name]', 'a name for it, as NAME or NAME:TAG')
    .action(async (id: string, name: string | undefined, options: Options) => {
      const { snapshotID, memoryLeftOut } = await withApi(options, (api) =>
        postAsOwner<{ snapshotID: string; memoryLeftOut?: string }>(api, id, 'snapshots', {
          name,
          memory: options.memory,
        }),
      );
      printResult(options, { id: snapshotID, memoryLeftOut: memoryLeftOut ?? null }, [snapshotID]);
      if (memoryLeftOut) printNote(`It has only the files: ${memoryLeftOut}`);
    });

interface ForkResult {
  readonly sandbox?: { readonly sandboxID: string };
  readonly error?: { readonly message: string };
}

export const forkCommand = () =>
  copyCommand('fork', ['sandbar fork ID --count 10 --timeout 1h'])
    .option('--count <count>', 'how many, up to 100', integerBetween(1, 100), 1)
    .option('--timeout <duration>', 'how long each lives (default: 5m)', parseSeconds)
    .action(async (id: string, options: Options & { count: number; timeout?: number }) => {
      const { count, timeout = 300, memory } = options;
      if (timeout === 0) throw new Error('A fork needs a --timeout above 0.');
      const results = await withApi(options, (api) =>
        postAsOwner<ForkResult[]>(api, id, 'fork', { count, timeout, memory }),
      );
      const forks = results.flatMap(({ sandbox }) => sandbox?.sandboxID ?? []);
      const failed = results.flatMap(({ error }) => (error ? { message: error.message } : []));
      printResult(options, { forks, failed }, forks);
      for (const { message } of failed) printError(message);
    });
