import { LRUCache } from 'lru-cache';
import type { Sandbox } from '../../crds/sandbox.ts';
import type { EgressSettings } from '../../crds/settings.ts';
import { SANDBOX_SETS } from '../domain/kinds.ts';
import { callerRulesOf } from '../domain/network/caller-rules.ts';
import {
  computeEffectiveRules,
  ruleSubjectOf,
  type EffectiveRules,
  type RuleSubject,
} from '../domain/network/effective-rules.ts';
import { openProxy, type EgressProxy } from '../domain/network/egress-proxy.ts';
import { claimOf } from '../domain/sandbox/claim-record.ts';
import type { RuleChain } from '../domain/security-profile/chain.ts';
import { securityRulesFor } from '../domain/security-profile/compile.ts';
import type { PodFacts } from '../domain/security-profile/expressions.ts';
import { compileInspection, openInspection } from '../domain/security-profile/inspection.ts';
import {
  controllerOf,
  keyOf,
  type Key,
  type KubeObject,
  type Pod,
} from '../platform/kube/resources.ts';
import type { EgressCaches } from './caches.ts';
import { Allowance, CpuShare } from './fair-share.ts';
import { EgressRefusal } from './refusal.ts';

/** All the rules that apply to one sandbox at one moment. */
export interface SandboxView {
  readonly sandbox: Sandbox;
  readonly pod: PodFacts;
  readonly subject: RuleSubject;
  readonly policy: EffectiveRules;
  readonly chain: RuleChain;
  /** Its caller's proxy, and the rules for the call to that: the operator's alone. */
  readonly proxy?: { readonly server: EgressProxy; readonly policy: EffectiveRules };
}

function computeView(
  { keyring, sources, profiles }: EgressCaches,
  pod: Pod,
  sandbox: Sandbox,
): SandboxView {
  const subject = ruleSubjectOf(pod, sandbox);
  const { namespace, labels, caller } = subject;
  const inspection = openInspection(keyring, sandbox.metadata.uid, caller?.inspection);
  const server = openProxy(keyring, sandbox.metadata.uid, caller?.proxy);
  const all = profiles.flatMap((store) => [...store.all()]);
  return {
    sandbox,
    pod: { name: pod.metadata.name, namespace, ip: pod.status?.podIP ?? '', labels },
    subject,
    policy: computeEffectiveRules(sources, subject),
    chain: { caller: compileInspection(inspection), ...securityRulesFor(all, subject) },
    proxy: server && {
      server,
      policy: computeEffectiveRules(sources, { ...subject, caller: undefined }),
    },
  };
}

const MIB = 2 ** 20;
/** How much of request bodies may be buffered for rules: for each sandbox, and in all. */
const HELD_BYTES = { each: 24 * MIB, all: 256 * MIB };
/**
 * The CPU time that a connection is charged before any rule runs, for its handshake with the agent.
 */
const HANDSHAKE_MS = 1;

/** What a node agent says of a connection. */
interface TunnelOrigin {
  readonly node: string;
  readonly pod: Key;
  readonly podUid: string;
  readonly revision: number;
}

/** A sandbox's pod that sends traffic here, with its rules and its share of the service. */
export class SourcePod {
  readonly cpuShare = new CpuShare();
  /** The listeners that are called when its rules may have changed. */
  readonly watchers = new Set<() => void>();
  #view?: SandboxView;

  constructor(
    private readonly caches: EgressCaches,
    readonly origin: TunnelOrigin,
    readonly slots: Allowance,
    readonly heldBytes: Allowance,
  ) {}

  /** Its rules as they are now. Throws a refusal if the pod no longer belongs to a sandbox. */
  get view(): SandboxView {
    return (this.#view ??= this.#computeView());
  }

  invalidate(): void {
    if (!this.#view) return;
    this.#view = undefined;
    // By then the other changes of the same batch are in.
    setImmediate(() => this.watchers.forEach((watcher) => watcher()));
  }

  #computeView(): SandboxView {
    const { pod: key, podUid } = this.origin;
    const pod = this.caches.pods.get(key);
    const sandbox = this.caches.sandboxes.get(key);
    if (pod?.metadata.uid !== podUid || !sandbox || controllerOf(pod)?.uid !== sandbox.metadata.uid)
      throw new EgressRefusal(403, 'The pod belongs to no sandbox');
    return computeView(this.caches, pod, sandbox);
  }
}

const revisionOf = (sandbox: Sandbox): number => callerRulesOf(sandbox)?.revision ?? 0;

/**
 * Whether it is a pool's member, whose claim may be on the way, with labels that bring other rules.
 */
const isUnclaimedMember = (sandbox: Sandbox): boolean =>
  !claimOf(sandbox) && controllerOf(sandbox)?.kind === SANDBOX_SETS.kind;

/** The pods that have sent traffic here. It invalidates each one's rules as the caches change. */
export class SourcePods {
  readonly #known = new Map<Key, SourcePod>();
  readonly #slots: Allowance;
  readonly #heldBytes = new Allowance('request bodies in the egress service', HELD_BYTES.all);
  /** Live reads of a pod and its Sandbox. Tunnels that ask at the same time share one. */
  readonly #rereads = new LRUCache<string, boolean, Key>({
    max: 10_000,
    ttl: 50,
    ignoreFetchAbort: true,
    fetchMethod: async (_, __, { context: key }) => {
      await Promise.all([this.caches.pods.read(key), this.caches.sandboxes.read(key)]);
      return true;
    },
  });

  constructor(
    private readonly caches: EgressCaches,
    private readonly settings: EgressSettings,
  ) {
    this.#slots = new Allowance('connections to the egress service', settings.MAX_CONNECTIONS);
    const invalidateAll = () => this.#known.forEach((source) => source.invalidate());
    const invalidateOne = (next?: KubeObject, previous?: KubeObject) =>
      this.#known.get(keyOf((next ?? previous)!))?.invalidate();
    for (const source of [caches.sources, ...caches.profiles]) source.onChange(invalidateAll);
    caches.sandboxes.onChange(invalidateOne);
    caches.pods.onChange((next, previous) => {
      invalidateOne(next, previous);
      if (previous && next?.metadata.uid !== previous.metadata.uid)
        this.#known.delete(keyOf(previous));
    });
  }

  /**
   * The pod that a node agent names. It rereads one whose cached rules may be behind the agent's.
   */
  async find(origin: TunnelOrigin): Promise<SourcePod> {
    const { pods, sandboxes } = this.caches;
    const { pod: key, podUid, node, revision } = origin;
    const isThere = () =>
      pods.get(key)?.metadata.uid === podUid && pods.get(key)?.spec?.nodeName === node;
    const cached = sandboxes.get(key);
    if (!isThere() || !cached || revisionOf(cached) < revision || isUnclaimedMember(cached))
      await this.#rereads.fetch(`${podUid} ${revision}`, { context: key });

    const sandbox = sandboxes.get(key);
    if (!isThere() || !sandbox)
      throw new EgressRefusal(403, `No such sandbox is on the node ${node}`);
    if (revisionOf(sandbox) < revision)
      throw new EgressRefusal(503, `The Sandbox does not have revision ${revision} of its rules`);
    const source = this.#known.get(key) ?? this.#newSourcePod(origin);
    this.#known.set(key, source);
    source.cpuShare.charge(HANDSHAKE_MS);
    return source;
  }

  #newSourcePod(origin: TunnelOrigin): SourcePod {
    const limit = this.settings.MAX_CONNECTIONS_PER_SANDBOX;
    const slots = new Allowance('connections from this sandbox', limit, this.#slots);
    const bytes = new Allowance(
      'request bodies from this sandbox',
      HELD_BYTES.each,
      this.#heldBytes,
    );
    return new SourcePod(this.caches, origin, slots, bytes);
  }
}
