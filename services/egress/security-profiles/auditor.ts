import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
import { isIP, type Socket } from 'node:net';
import { urlToHttpOptions } from 'node:url';
import { computeEffectiveRules, mayResolve } from '../../domain/network/effective-rules.ts';
import { domainCovers } from '../../domain/network/hosts.ts';
import type { AuditCall, CompiledAudit } from '../../domain/security-profile/audit.ts';
import type { MatchedRule } from '../../domain/security-profile/chain.ts';
import { describeRule } from '../../domain/security-profile/compile.ts';
import type { RuleFacts } from '../../domain/security-profile/expressions.ts';
import type { HttpRequest, RuleDeps } from '../../domain/security-profile/request.ts';
import { messageOf } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { EgressCaches } from '../caches.ts';
import type { Dialer } from '../dialer.ts';
import type { DnsResolver } from '../dns.ts';
import type { CpuShare } from '../fair-share.ts';
import { parseHostHeader } from '../http/exchange.ts';
import { auditsTotal } from '../metrics.ts';
import { dialAddresses } from '../sockets.ts';
import type { SandboxView } from '../source-pods.ts';
import type { UpstreamTls } from '../tls.ts';
import { loadFacts } from './evaluate.ts';

/** Makes an audit's call on an open connection. It follows no redirect. */
async function post(socket: Socket, call: AuditCall, signal: AbortSignal): Promise<void> {
  const { path, auth } = urlToHttpOptions(call.url);
  const headers = { ...call.headers, host: call.url.host };
  const options = { createConnection: () => socket, method: call.method, path, auth, headers };
  const outgoing = request(options).on('error', () => {});
  const [answer] = await once(outgoing.end(call.body), 'response', { signal });
  const { statusCode } = (answer as IncomingMessage).on('error', () => {});
  if (statusCode! >= 300) throw new Error(`The webhook answered ${statusCode}`);
}

interface AuditorDeps {
  readonly caches: EgressCaches;
  readonly dialer: Dialer;
  readonly dns: DnsResolver;
  readonly upstreamTls: UpstreamTls;
}

/** Calls the webhooks of the rules that ran: once each, after the answer. */
export class Auditor {
  readonly #pending = new Set<Promise<unknown>>();

  constructor(
    private readonly deps: AuditorDeps,
    /** The hosts to which the operator lets every security profile send audits. */
    private readonly openHosts: readonly string[],
  ) {}

  /** Delivers the audits of the rules that ran for one request. Never rejects. */
  async report(
    view: SandboxView,
    sent: HttpRequest,
    ran: readonly MatchedRule[],
    end: { result: string; status: number },
    { ruleDeps, cpuShare }: { ruleDeps: RuleDeps; cpuShare: CpuShare },
  ): Promise<void> {
    const reporting = async ({ rule, clause }: MatchedRule) => {
      const facts = await loadFacts(rule, sent, view.pod, ruleDeps);
      for (const audit of rule.audits) {
        const all = { ...facts, end: { ...end, match: clause.spec } };
        await cpuShare.turn();
        await this.#deliver(audit, all, view).catch((error: unknown) => {
          auditsTotal.inc({ outcome: 'failed' });
          const fields = { rule: describeRule(rule), audit: audit.name, why: messageOf(error) };
          log.warn(fields, 'Cannot deliver an audit event');
        });
      }
    };
    const done = Promise.all(ran.filter(({ rule }) => rule.audits.length > 0).map(reporting));
    this.#pending.add(done);
    await done;
    this.#pending.delete(done);
  }

  /** Resolves once the audits that are under way have been delivered, or have failed. */
  async settled(): Promise<void> {
    await Promise.all(this.#pending);
  }

  async #deliver(audit: CompiledAudit, facts: RuleFacts, view: SandboxView): Promise<void> {
    let call;
    try {
      call = audit.callFor(facts);
    } catch {
      // The error may quote the request's headers.
      throw new Error('Its condition or a template failed');
    }
    if (!call) return;
    const { url, timeoutMs } = call;
    const isSecure = url.protocol === 'https:';
    const host = parseHostHeader(url.host);
    const port = Number(url.port) || (isSecure ? 443 : 80);
    const signal = AbortSignal.timeout(timeoutMs);
    const isOperators =
      (!facts.profile.namespace && audit.hasFixedHost) ||
      this.openHosts.some((each) => domainCovers(each, host));
    const addresses = isOperators
      ? await this.deps.dns.resolve(host, view.pod.namespace)
      : await this.#reachable(view, audit, host, port);

    const { socket } = await dialAddresses(addresses, port, { timeoutMs, signal });
    try {
      const { upstreamTls } = this.deps;
      await post(
        isSecure ? await upstreamTls.secure(socket, host, 'http/1.1', signal) : socket,
        call,
        signal,
      );
      auditsTotal.inc({ outcome: 'delivered' });
    } finally {
      socket.destroy();
    }
  }

  /**
   * Those of a host's addresses that the operator lets the sandbox itself reach. Its caller's rules
   * do not count, so that the caller cannot switch audits off.
   */
  async #reachable(
    view: SandboxView,
    audit: CompiledAudit,
    host: string,
    port: number,
  ): Promise<string[]> {
    const { caches, dialer, dns } = this.deps;
    const policy = computeEffectiveRules(caches.sources, { ...view.subject, caller: undefined });
    const setup = dns.setupFor(view.pod.namespace);
    // A host that a template builds may carry the sandbox's data to the owner of its domain.
    const mayAsk = (name: string): boolean => audit.hasFixedHost || mayResolve(policy, name, setup);
    const found = await dns.resolve(host, view.pod.namespace, { mayAsk });
    const name = isIP(host) ? undefined : host;
    const allowed = found.filter(
      (each) => dialer.decide({ ...view, policy }, each, port, name).allowed,
    );
    if (allowed.length > 0) return allowed;
    throw new Error(`The sandbox may not reach ${host}, and it is not in egress.auditHosts`);
  }
}
