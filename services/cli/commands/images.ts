// `sandbar images`.
import { Command, Option } from 'commander';
import { BUILDERS } from '../../../infra/images/builders.ts';
import { ARCHITECTURES, publishImages } from '../../../infra/images/publish.ts';
import { IMAGE_TARGETS } from '../../../infra/images/shipped.ts';
import { buildArgOption, parseChoices } from '../options.ts';

export const imagesCommand = () =>
  new Command('images')
    .requiredOption('--registry <host/path>', 'where they go, as `image.registry` in the config')
    .option('--tag <tag>', 'their tag (default: this version, and a hash of its sources)')
    .option('--kind <name>', 'load them into this kind cluster, and push nothing')
    .option(
      '--target <list>',
      `which of ${IMAGE_TARGETS.join(',')} (default: all)`,
      parseChoices(IMAGE_TARGETS),
    )
    .option(
      '--arch <list>',
      "amd64,arm64 (default: both, or this machine's with --kind)",
      parseChoices(ARCHITECTURES),
    )
    .addOption(
      new Option('--builder <name>', 'the first that works, when not given').choices(BUILDERS),
    )
    .addOption(buildArgOption())
    .action(async ({ target, arch, buildArg, ...options }) => {
      const chosen = { targets: target, architectures: arch, buildArgs: buildArg };
      console.log((await publishImages({ ...options, ...chosen })).join('\n'));
    });
