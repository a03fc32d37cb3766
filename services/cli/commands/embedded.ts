// The verbs that only an embedded cluster has: `kubectl`, `build` and `via-domain`.
import { Command } from 'commander';
import * as local from '../../../infra/local/index.ts';
import { buildArgOption, nameOption } from '../options.ts';

export const embeddedKubectlCommand = () =>
  new Command('kubectl')
    .argument('[args...]')
    .addOption(nameOption())
    .helpOption(false)
    .allowUnknownOption()
    .passThroughOptions()
    .action(async (args: string[], options: local.ClusterOptions) => {
      process.exitCode = await local.kubectlAttached(args, options);
    });

export const embeddedBuildCommand = () =>
  new Command('build')
    .argument('<folder>')
    .addOption(nameOption())
    .option('-f, --file <path>', 'the Dockerfile (default: the one in the folder)')
    .option('--target <stage>', 'the stage to build (default: the last)')
    .addOption(buildArgOption())
    .action(async (folder: string, { name, file, target, buildArg }) => {
      const image = { context: folder, dockerfile: file, target, buildArgs: buildArg };
      console.log(await local.buildImage({ name, ...image }));
    });

export const embeddedViaDomainCommand = () =>
  new Command('via-domain')
    .argument('<program>')
    .argument('[args...]')
    .addOption(nameOption())
    .passThroughOptions()
    .action(async (program: string, args: string[], options: local.ClusterOptions) => {
      process.exitCode = await local.viaDomainAttached([program, ...args], options);
    });
