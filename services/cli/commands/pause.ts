// `sandbar pause` and `sandbar resume`.
import { withApi, type ApiOptions } from '../api-client.ts';
import { apiCommand, outputOption, parseSeconds, sandboxesArgument } from '../options.ts';
import { actOnEach, type OutputOptions } from '../output.ts';

type Options = ApiOptions & OutputOptions;

const postToEach = (ids: string[], options: Options, verb: 'pause' | 'resume', body: object) =>
  withApi(options, (api) =>
    actOnEach(options, ids, `${verb}d`, async (id) => {
      await api.text('POST', `${api.scope}/sandboxes/${id}/${verb}`, { body });
      return id;
    }),
  );

export const pauseCommand = () =>
  apiCommand('pause', ['sandbar pause ID'])
    .addArgument(sandboxesArgument('IDs'))
    .option('--no-memory', 'keep only the files')
    .addOption(outputOption())
    .action((ids: string[], options: Options & { memory: boolean }) =>
      postToEach(ids, options, 'pause', { memory: options.memory }),
    );

export const resumeCommand = () =>
  apiCommand('resume', ['sandbar resume ID --timeout 1h'])
    .addArgument(sandboxesArgument('IDs'))
    .option(
      '--timeout <duration>',
      'how long each then lives (default: what it had left, or at least 5m)',
      parseSeconds,
    )
    .addOption(outputOption())
    .action((ids: string[], options: Options & { timeout?: number }) =>
      postToEach(ids, options, 'resume', { timeout: options.timeout }),
    );
