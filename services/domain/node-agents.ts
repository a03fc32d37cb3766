import { isIPv6 } from 'node:net';
import { Agent, buildConnector } from 'undici';
import { IMAGE_ANNOTATION, NAMES, TLS_NAMES } from '../../crds/names.ts';
import { PORTS } from '../../crds/ports.ts';
import { retryWhileAway } from '../platform/async/retry.ts';
import { mayAct } from '../platform/controller/term.ts';
import type { Keyring } from '../platform/crypto/keyring.ts';
import { ownTls, requiredTls } from '../platform/crypto/mutual-tls.ts';
import { describeIssues, DomainError, messageOf } from '../platform/errors.ts';
import type { Kube } from '../platform/kube/client.ts';
import { controllerOf, PODS, type Pod } from '../platform/kube/resources.ts';
import { Store } from '../platform/kube/store.ts';
import { onwardHeaders } from '../platform/telemetry/request.ts';
import { span } from '../platform/telemetry/span.ts';
import { tlsIdentity } from '../protocol/agent/identity.ts';
import {
  nodeVerbPath,
  verbPath,
  VERBS,
  type NodeVerb,
  type PodVerb,
  type Verb,
  type VerbInput,
  type VerbReply,
  type VerbResponse,
} from '../protocol/agent/verbs.ts';
import { RESTART_WAIT_MS } from './restart-wait.ts';
import { can, demand, type Capability } from './sandbox/capabilities.ts';
import { stopSecondsOf } from './sandbox/disruption.ts';
import { mainContainerOf } from './sandbox/pod.ts';
import { hasCertificates } from './service-pods.ts';

const DEFAULT_TIMEOUT_MS = 30_000;
const MAX_REPLY_BYTES = 1024 * 1024;

/** What each verb needs of its pod. */
const CAPABILITY_BY_VERB: Record<PodVerb, Capability> = {
  freeze: 'freeze',
  thaw: 'freeze',
  pauseReason: 'freeze',
  restartContainer: 'restart',
  applyNetwork: 'networkRules',
  confirmPolicy: 'networkRules',
  mount: 'mounts',
  save: 'saveFiles',
  restore: 'saveFiles',
  grant: 'saveFiles',
  commit: 'saveFiles',
  restoreObstacle: 'saveFiles',
};

/** What a refusal says cannot be done, where that is not the verb's wire name. */
const ACTION_BY_VERB: Partial<Record<Verb, string>> = {
  applyNetwork: 'set network rules',
  confirmPolicy: 'enforce it',
  restore: 'restore its processes',
  describeNode: 'ask about memory',
};

const actionOf = (verb: Verb): string => ACTION_BY_VERB[verb] ?? VERBS[verb].wireName;

/** How patient one call to a node agent is. */
interface VerbOptions {
  /** Hangs up, which tells the agent to stop. */
  readonly signal?: AbortSignal;
  /** For each attempt. @default 30 s */
  readonly timeoutMs?: number;
  /**
   * How long to go on trying while the agent is away. Only for a call that does no harm when it is
   * made twice. A reconciler leaves it out and comes back later, so that it holds no worker.
   * @default 0
   */
  readonly waitMs?: number;
}

/**
 * The error for a call that reached no agent: the node has none, or the connection to it failed, as
 * while it restarts.
 */
export class AgentAway extends DomainError {
  constructor(message: string) {
    super('unreachable', message);
  }
}

/** Where a call goes. */
interface Destination {
  readonly node: string;
  readonly path: string;
}

/** Gives the origin of a node's agent, if it has one. */
type LocateAgent = (node: string) => string | undefined;

/**
 * Indexes running agents by node. A sandbox's template can carry the agent's label, but cannot
 * choose its pod's owner.
 */
const byNode = (pod: Pod): string[] =>
  controllerOf(pod)?.kind === 'DaemonSet' &&
  pod.spec.nodeName &&
  pod.status?.podIP &&
  pod.status.phase === 'Running'
    ? [pod.spec.nodeName]
    : [];

const byAddress = (pod: Pod): string[] => byNode(pod).map(() => pod.status!.podIP!);

/** Returns the reply as it came, since a later agent may have added fields that are worth storing. */
function checkReply<V extends Verb>(verb: V, reply: unknown, node: string): VerbReply<V> {
  const { error } = VERBS[verb].reply.safeParse(reply);
  if (!error) return reply as VerbReply<V>;
  throw new Error(
    `The agent on node ${node} gave a reply that cannot be read: ${describeIssues(error)}`,
  );
}

/** The control plane's calls to the agent on a sandbox's node. */
export class NodeAgents {
  /** The services' image that a node's agent runs, where that is known. */
  servicesImageOn: (node: string) => string | undefined = () => undefined;

  /** The nodes that have an agent. */
  nodes: () => string[] = () => [];

  private constructor(
    private readonly locate: LocateAgent,
    private readonly connections: Agent,
    /** If this is the signal of a leader's term, calls wait while that term is suspended. */
    private readonly lifetime?: AbortSignal,
  ) {}

  /** Follows the agents' pods until `signal` fires. */
  static async watch(
    kube: Kube,
    { namespace, keyring }: { namespace: string; keyring: Keyring },
    signal: AbortSignal,
  ): Promise<NodeAgents> {
    const labelSelector = `app.kubernetes.io/name=${NAMES.nodeAgent}`;
    const pods = await new Store(kube, PODS, { namespace, labelSelector }).sync(signal);
    const agentOn = (node: string) =>
      [...pods.find(byNode, node)].find((pod) => !pod.metadata.deletionTimestamp);
    const locate: LocateAgent = (node) => {
      const ip = agentOn(node)?.status?.podIP;
      return ip && `https://${isIPv6(ip) ? `[${ip}]` : ip}:${PORTS.nodeAgent.control}`;
    };
    const lacksCertificate = (address: string) =>
      [...pods.find(byAddress, address)].some((pod) => !hasCertificates(pod));
    const agents = await NodeAgents.at(keyring, locate, signal, lacksCertificate);
    agents.servicesImageOn = (node) => agentOn(node)?.metadata.annotations?.[IMAGE_ANNOTATION];
    agents.nodes = () => [...pods.all()].flatMap(byNode);
    return agents;
  }

  /** A client that asks `locate` where each agent is. */
  static async at(
    keyring: Keyring,
    locate: LocateAgent,
    lifetime?: AbortSignal,
    lacksCertificate: (address: string) => boolean = () => false,
  ): Promise<NodeAgents> {
    // An agent of an earlier version has a throwaway certificate, so we trust the address that Kubernetes gives.
    const byKey = { ...(await tlsIdentity(keyring.current.controlKey)), rejectUnauthorized: false };
    const limits = { timeout: 5000, keepAliveInitialDelay: 10_000, maxCachedSessions: 0 };
    const identityFor = (address: string) =>
      (lacksCertificate(address) ? requiredTls() : ownTls()) ?? byKey;
    const connections = new Agent({
      connect: (to, done) =>
        buildConnector({ ...identityFor(to.hostname), ...limits })(
          { ...to, servername: TLS_NAMES.nodeAgent },
          done,
        ),
      headersTimeout: 0,
      maxResponseSize: MAX_REPLY_BYTES,
    });
    return new NodeAgents(locate, connections, lifetime);
  }

  /**
   * Calls a verb, which `VERBS` describes. Throws a DomainError: `unreachable` if no answer came, or
   * the agent's own refusal.
   */
  async call<V extends PodVerb>(
    pod: Pod,
    verb: V,
    request: VerbInput<V>,
    options: VerbOptions = {},
  ): Promise<VerbReply<V>> {
    demand(pod, CAPABILITY_BY_VERB[verb], actionOf(verb));
    const node = pod.spec.nodeName;
    if (!node) throw new DomainError('unreachable', `Pod ${pod.metadata.name} has no node yet`);
    const path = verbPath(pod.metadata.uid, mainContainerOf(pod.spec).name, verb);
    return this.#send({ node, path }, verb, request, options);
  }

  /** Calls a verb that is for no one pod. It throws as `call` does. */
  callNode<V extends NodeVerb>(
    node: string,
    verb: V,
    request: VerbInput<V>,
    options: VerbOptions = {},
  ): Promise<VerbReply<V>> {
    return this.#send({ node, path: nodeVerbPath(verb) }, verb, request, options);
  }

  /** Asks what kind of machine a node is. An agent of an earlier release refuses as `unsupported`. */
  describeNode(node: string, options: VerbOptions = {}): Promise<VerbReply<'describeNode'>> {
    return this.callNode(node, 'describeNode', {}, options);
  }

  #send<V extends Verb>(
    to: Destination,
    verb: V,
    request: VerbInput<V>,
    options: VerbOptions,
  ): Promise<VerbReply<V>> {
    const attributes = { 'peer.service': NAMES.nodeAgent, 'k8s.node.name': to.node };
    const { signal, waitMs = 0 } = options;
    const isAway = (error: unknown) => error instanceof AgentAway;
    return span(
      () => ({ name: `node agent ${VERBS[verb].wireName}`, kind: 'client', attributes }),
      () =>
        retryWhileAway(() => this.#attempt(to, verb, request, options), {
          isAway,
          waitMs,
          signal,
        }),
    );
  }

  async #attempt<V extends Verb>(
    { node, path }: Destination,
    verb: V,
    request: VerbInput<V>,
    { signal, timeoutMs = DEFAULT_TIMEOUT_MS }: VerbOptions,
  ): Promise<VerbReply<V>> {
    await mayAct(this.lifetime, signal);
    const origin = this.locate(node);
    if (!origin) throw new AgentAway(`No node agent runs on node ${node}`);

    const deadline = AbortSignal.timeout(timeoutMs);
    let status, body;
    try {
      const response = await this.connections.request({
        origin,
        method: 'POST',
        path,
        headers: { 'content-type': 'application/json', ...onwardHeaders() },
        body: JSON.stringify(request),
        signal: signal ? AbortSignal.any([signal, deadline]) : deadline,
      });
      status = response.statusCode;
      body = (await response.body.json()) as VerbResponse;
    } catch (error) {
      signal?.throwIfAborted();
      const silence = `The agent on node ${node} did not answer`;
      if (!deadline.aborted) throw new AgentAway(`${silence}: ${messageOf(error)}`);
      throw new DomainError('unreachable', `${silence}: ${timeoutMs} ms passed`);
    }
    if (status === 200) return checkReply(verb, body.result, node);
    const message = `Cannot ${actionOf(verb)} on node ${node}: ${body.message}`;
    throw body.code ? new DomainError(body.code, message) : new Error(message);
  }

  freeze(pod: Pod, options?: VerbOptions): Promise<void> {
    return this.call(pod, 'freeze', {}, options);
  }

  /** Does nothing for a pod that cannot have been frozen. */
  async thaw(pod: Pod, containerID?: string): Promise<void> {
    if (can(pod, 'freeze')) await this.call(pod, 'thaw', { containerID });
  }

  applyNetwork(pod: Pod, update: VerbInput<'applyNetwork'>, options?: VerbOptions): Promise<void> {
    return this.call(pod, 'applyNetwork', update, options);
  }

  confirmPolicy(pod: Pod, stamp: string, options?: VerbOptions): Promise<void> {
    return this.call(pod, 'confirmPolicy', { stamp }, options);
  }

  /** Gives the container its template's time to stop, and waits for an agent that is restarting. */
  restartContainer(pod: Pod, containerID: string): Promise<void> {
    const graceSeconds = stopSecondsOf(pod) ?? pod.spec.terminationGracePeriodSeconds ?? 30;
    const timeoutMs = graceSeconds * 1000 + DEFAULT_TIMEOUT_MS;
    const options = { timeoutMs, waitMs: RESTART_WAIT_MS };
    return this.call(pod, 'restartContainer', { containerID, graceSeconds }, options);
  }
}
