// `sandbar doctor`: checks the cluster, then the domain, then a sandbox.
import { Command, Option } from 'commander';
import { Cluster } from '../../../infra/local/cluster.ts';
import { caBundleFile } from '../../../infra/local/domain.ts';
import { viaDomainAttached } from '../../../infra/local/index.ts';
import { kubectlFor } from '../../../infra/local/kubernetes/kubectl.ts';
import { requireRunning } from '../../../infra/local/node/node.ts';
import { findInstall, usableTemplates } from '../../../infra/rollout/client.ts';
import { openContext } from '../../../infra/rollout/context.ts';
import type { Kubectl } from '../../../infra/rollout/kubectl.ts';
import { clusterChecks } from '../doctor/cluster.ts';
import { domainChecks, forwardedRoute, ingressRoute, ROUTES } from '../doctor/domain.ts';
import { checkFailed, formatReport, type DoctorReport, type NamedCheck } from '../doctor/report.ts';
import { sandboxChecks } from '../doctor/trial.ts';
import { contextOption, integerBetween, nameOption, type ClusterChoice } from '../options.ts';

interface DoctorOptions {
  /** How to reach the install. @default the Ingress if it is reachable */
  readonly via?: (typeof ROUTES)[number];
  /** The pool to try. @default `base`, or the first pool that runs commands */
  readonly template?: string;
  /** How long the silent command runs, in seconds. */
  readonly silence: number;
  /** The size of the large upload, in MiB. */
  readonly upload: number;
}

type Options = ClusterChoice & DoctorOptions & { json?: boolean };

export const doctorCommand = () =>
  new Command('doctor')
    .addOption(nameOption())
    .addOption(contextOption())
    .addOption(
      new Option('--via <route>', 'the Ingress if it is reachable, when not given').choices(ROUTES),
    )
    .option('--template <name>', 'the pool to take a sandbox from (default: base, or the first)')
    .option('--silence <seconds>', 'how long the silent command runs', integerBetween(1, 7200), 75)
    .option('--upload <MiB>', 'the size of the large upload', integerBetween(1, 1024), 64)
    .option('--json', 'as JSON, not as a table')
    .action(async (options: Options) => {
      if (options.context !== undefined)
        return printReport(await openContext(options.context), options);
      const cluster = requireRunning(new Cluster(options));
      const hasCa = process.env.NODE_EXTRA_CA_CERTS === caBundleFile(cluster);
      if (hasCa || options.via === 'port-forward') return printReport(kubectlFor(cluster), options);
      // Only a new process can be given the embedded domain's DNS and CA.
      const again = [...process.execArgv, ...process.argv.slice(1)];
      process.exitCode = await viaDomainAttached([process.execPath, ...again], options);
    });

async function printReport(kubectl: Kubectl, options: Options): Promise<void> {
  // The SDK falls back on these, and they may be for another install.
  for (const name of Object.keys(process.env))
    if (name.startsWith('E2B_')) delete process.env[name];
  const result = await examine(kubectl, options);
  console.log(options.json ? JSON.stringify(result, null, 2) : formatReport(result));
  if (!result.ok) process.exitCode = 1;
}

/** Runs every check. */
async function examine(kubectl: Kubectl, options: DoctorOptions): Promise<DoctorReport> {
  const install = await findInstall(kubectl);
  const templates = await usableTemplates(kubectl);
  const { namespace } = install;
  const { template = templates[0] } = options;
  if (template !== undefined && !templates.includes(template)) {
    const known = templates.join(', ') || 'none';
    throw new Error(`No pool ${JSON.stringify(template)} runs commands. These do: ${known}.`);
  }

  const [cluster, domain] = await Promise.all([
    clusterChecks(kubectl, namespace),
    domainChecks(kubectl, install, options.via),
  ]);
  const via = options.via ?? (domain.reachable ? 'ingress' : 'port-forward');

  async function trySandbox(): Promise<NamedCheck[]> {
    const cannot = (why: string) => [{ check: 'create', ...checkFailed(why) }];
    if (!template) return cannot('There is no pool with agent-runtime to take a sandbox from');
    if (via === 'ingress' && !domain.reachable) return cannot('The domain is not reachable');
    return sandboxChecks({
      kubectl,
      namespace,
      template,
      silenceSeconds: options.silence,
      uploadMebibytes: options.upload,
      openRoute: async () =>
        via === 'ingress' ? ingressRoute(install) : forwardedRoute(kubectl, install),
    });
  }

  const checks = [...cluster, ...domain.findings, ...(await trySandbox())];
  return { ok: checks.every(({ status }) => status !== 'failed'), via, checks };
}
