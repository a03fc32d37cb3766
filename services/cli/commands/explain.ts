// `sandbar explain`: whether a sandbox's request would pass, worked out with the services' own code.
import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { InvalidArgumentError } from 'commander';
import { SANDBOX_PODS } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { GLOBAL_SECURITY_PROFILES, SANDBOXES, SECURITY_PROFILES } from '../../domain/kinds.ts';
import {
  appliedRulesOf,
  demandExplainable,
  explainRequest,
  type AppliedRules,
  type ExplainedRequest,
} from '../../domain/network/explain.ts';
import { normalizeHost } from '../../domain/network/hosts.ts';
import { watchRuleSources } from '../../domain/network/io/sources.ts';
import { within } from '../../platform/async/deadline.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { keyOf, PODS } from '../../platform/kube/resources.ts';
import { DESTINATION_HINT, destinationOf } from '../../protocol/api/network.ts';
import { clusterCommand, outputOption, parseObjectName } from '../options.ts';
import { printResult, type OutputOptions } from '../output.ts';
import { findSandbox } from '../sandboxes.ts';
import { findSystem } from '../system.ts';
import { openTarget, type TargetOptions } from '../target.ts';

type Destination = Pick<ExplainedRequest, 'scheme' | 'host' | 'port' | 'target'>;
type Header = [name: string, value: string];

function parseDestination(text: string): Destination {
  const to = destinationOf(text);
  const host = to && normalizeHost(to.host);
  if (!to || !host) throw new InvalidArgumentError(DESTINATION_HINT);
  return { scheme: to.scheme, host, port: to.port, target: to.path };
}

function addHeader(text: string, earlier: Header[] = []): Header[] {
  const [, name, value = ''] = /^([^:\s]+):(.*)$/.exec(text) ?? [];
  if (!name) throw new InvalidArgumentError('Give it as "Name: value".');
  return [...earlier, [name.toLowerCase(), value.trim()]];
}

function parseAddress(text: string): string {
  const address = isIP(text) && normalizeHost(text);
  if (address) return address;
  throw new InvalidArgumentError('That is no IP address.');
}

const resolveHost = (host: string): Promise<string> =>
  lookup(host).then(
    ({ address }) => address,
    () => Promise.reject(new Error(`This machine cannot resolve ${host}. Give --address.`)),
  );

interface Options extends TargetOptions, OutputOptions {
  readonly method: string;
  readonly header?: Header[];
  readonly address?: string;
}

export const explainCommand = () =>
  clusterCommand('explain', [
    'sandbar explain ID https://api.example.com/v1/keys -X DELETE',
    'sandbar explain ID tcp://db.data.svc:5432 --address 10.96.4.2',
  ])
    .argument('<sandbox>', 'an ID, or the name of a Sandbox', parseObjectName)
    .argument('<url>', 'http, https, tcp or udp', parseDestination)
    .option('-X, --method <name>', "the request's method", (text) => text.toUpperCase(), 'GET')
    .option('-H, --header <header>', 'a header of the request; repeatable', addHeader)
    .option(
      '--address <ip>',
      'what the host is in the cluster (default: as resolved here)',
      parseAddress,
    )
    .addOption(outputOption())
    .action(async (id: string, to: Destination, options: Options) => {
      const target = await openTarget(options);
      const sandbox = await findSandbox(target, id);
      demandExplainable(sandbox);
      const address = isIP(to.host) ? to.host : (options.address ?? (await resolveHost(to.host)));
      const headers = new Map([['host', to.host], ...(options.header ?? [])]);
      const request = { ...to, address, headers, method: options.method };
      const explanation = explainRequest(await readRules(target.kube, sandbox, address), request);
      printResult(options, { ...explanation, address }, [
        `${explanation.passes ? 'Passes' : 'Stopped'}: ${explanation.by}`,
        ...explanation.notes.map((note) => `  ${note}`),
        ...(address === to.host ? [] : [`  ${to.host} is taken to be ${address}`]),
      ]);
    });

const READ_TIMEOUT_MS = 15_000;

/** Reads all that the firewall and the egress service would apply to a call from a sandbox to an address. */
async function readRules(kube: Kube, sandbox: Sandbox, address: string): Promise<AppliedRules> {
  const { namespace } = sandbox.metadata;
  // These fail at once for a user without the rights, where a watch would try again for ever.
  const [system, pod, peers] = await Promise.all([
    findSystem(kube),
    kube.get(PODS, keyOf(sandbox)),
    kube.list(PODS, { labelSelector: SANDBOX_PODS, fieldSelector: `status.podIP=${address}` }),
    kube.list(SECURITY_PROFILES, { namespace }),
    kube.list(GLOBAL_SECURITY_PROFILES),
  ]);
  const done = new AbortController();
  const sources = await within(
    READ_TIMEOUT_MS,
    watchRuleSources(kube, system, done.signal),
  ).finally(() => done.abort());

  const [other] = peers.items.filter(({ status }) => status?.phase === 'Running');
  return appliedRulesOf(
    { sources, keyring: () => system.keyring() },
    { sandbox, pod },
    other && { address, pod: other, sandbox: await kube.get(SANDBOXES, keyOf(other)) },
  );
}
