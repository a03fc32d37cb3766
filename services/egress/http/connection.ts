import type { Socket } from 'node:net';
import { ownerOf, ownerTeamOf } from '../../domain/sandbox/claim-record.ts';
import { predictRequest } from '../../domain/security-profile/chain.ts';
import { describeRule } from '../../domain/security-profile/compile.ts';
import type { HttpRequest, RuleDeps } from '../../domain/security-profile/request.ts';
import { messageOf } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { EgressDeps } from '../deps.ts';
import { inspectedRequestsTotal } from '../metrics.ts';
import { EgressRefusal, isDenial } from '../refusal.ts';
import { evaluateRequest, type EvaluationResult } from '../security-profiles/evaluate.ts';
import type { SandboxView } from '../source-pods.ts';
import type { Tunnel } from '../tunnel/tunnel.ts';
import { parseHostHeader, type InspectedExchange } from './exchange.ts';

/**
 * A sandbox's connection whose HTTP requests are read and checked. They are all for one host: the
 * SNI's, or else the first request's.
 */
export class InspectedConnection {
  constructor(
    private readonly deps: EgressDeps,
    readonly tunnel: Tunnel,
    readonly scheme: 'http' | 'https',
    private host?: string,
  ) {}

  /**
   * Opens the connection to the server, with TLS and this ALPN protocol if the sandbox used TLS.
   */
  async connect(protocol: string): Promise<Socket> {
    const { deps, tunnel, host } = this;
    const socket = await deps.dialer.open(tunnel, host!);
    // An HTTP server that has ended its half is gone.
    socket.allowHalfOpen = false;
    if (this.scheme === 'http') return socket;
    return deps.upstreamTls.secure(socket, host!, protocol, tunnel.closed);
  }

  /** Applies the rules to one request, and forwards or refuses it. Never rejects. */
  async serve(exchange: InspectedExchange): Promise<void> {
    try {
      await this.tunnel.source.cpuShare.turn();
      inspectedRequestsTotal.inc({
        result: await this.#applyRules(exchange, this.#requestOf(exchange)),
      });
    } catch (error) {
      inspectedRequestsTotal.inc({ result: this.#refuse(exchange, error) });
    } finally {
      exchange.body.release();
    }
  }

  #requestOf({ method, target, headers }: InspectedExchange): HttpRequest {
    if (!/^\/[^#]*$/.test(target) && !(method === 'OPTIONS' && target === '*'))
      throw new EgressRefusal(
        400,
        'A request must be for a path: proxies cannot be used from here',
      );
    const host = parseHostHeader(headers.get('host'));
    if (host !== (this.host ??= host))
      throw new EgressRefusal(421, `This connection is to ${this.host}, not to ${host}`);
    return { scheme: this.scheme, host, port: this.tunnel.target.port, method, target, headers };
  }

  async #applyRules(
    exchange: InspectedExchange,
    request: HttpRequest,
  ): Promise<EvaluationResult['result']> {
    const { source } = this.tunnel;
    const { view } = source;
    const ruleDeps = this.#ruleDepsFor(view, exchange);
    const evaluation = await evaluateRequest(view.chain, request, view.pod, ruleDeps);
    // While webhooks are slow, the sandbox runs out of slots before any event is dropped.
    const release =
      evaluation.ran.some(({ rule }) => rule.audits.length > 0) && source.slots.take();
    for (const why of evaluation.failures)
      log.warn({ pod: source.origin.pod, why }, 'Cannot add a credential');

    const result = await this.#carryOut(exchange, evaluation, (now) =>
      now === view ? true : predictRequest(now.chain, request).passes,
    ).catch((error: unknown) => this.#refuse(exchange, error));
    const end = { result, status: exchange.status ?? 0 };
    if (release)
      void this.deps.auditor
        .report(view, request, evaluation.ran, end, { ruleDeps, cpuShare: source.cpuShare })
        .finally(release);
    return result;
  }

  /**
   * Sends the rules' reply, or forwards the request for as long as `stillPasses` holds under new
   * rules.
   */
  async #carryOut(
    exchange: InspectedExchange,
    { result, reply, request, ran }: EvaluationResult,
    stillPasses: (view: SandboxView) => boolean,
  ): Promise<EvaluationResult['result']> {
    if (reply) {
      const last = ran.at(-1);
      const why = last ? describeRule(last.rule) : 'an unclear path';
      log.info({ pod: this.tunnel.source.origin.pod, host: this.host, why }, 'Stopped a request');
      exchange.reply(reply);
    } else {
      this.#guardProfileEdits(ran);
      const release = this.tunnel.onlyWhile(stillPasses);
      await exchange.forward(request).finally(release);
    }
    return result;
  }

  /** Refuses a request in which the caller's proxy could read a credential that a security profile has added. */
  #guardProfileEdits(ran: EvaluationResult['ran']): void {
    if (this.scheme === 'https' || !this.tunnel.proxy) return;
    const adding = ran.find(
      ({ rule: { profile, token, edits, bypass } }) =>
        profile && !bypass && (token ?? [...edits.values()].some((value) => value !== undefined)),
    );
    if (!adding) return;
    const message = `The headers of ${describeRule(adding.rule)} go through an egress proxy only over HTTPS`;
    throw new EgressRefusal(403, message);
  }

  #refuse(exchange: InspectedExchange, error: unknown): EvaluationResult['result'] {
    const refusal =
      error instanceof EgressRefusal ? error : new EgressRefusal(502, 'The request failed');
    const fields = { pod: this.tunnel.source.origin.pod, host: this.host, why: messageOf(error) };
    if (!this.tunnel.closed.aborted) log.info(fields, 'Refused a request');
    exchange.reply({ statusCode: refusal.status, body: `${refusal.message}\n` });
    return isDenial(error) ? 'blocked' : 'error';
  }

  #ruleDepsFor({ sandbox }: SandboxView, { body }: InspectedExchange): RuleDeps {
    const { references, provider, caches, workloadTokenOf } = this.deps;
    const owner = ownerOf(sandbox);
    const team = ownerTeamOf(sandbox);
    const inherited = team ? caches.deletedKeys.idsOf(team) : [];
    // A request is signed for once, however many of its headers have the token.
    const tokens = new Map<string, Promise<string | undefined>>();
    return {
      body: () => body.read(),
      secret: (namespace, name) => references.read('Secret', namespace, name),
      configMap: (namespace, name) => references.read('ConfigMap', namespace, name),
      provider: (call) => provider.credentialFor(sandbox, call),
      callerSecret: (name) =>
        owner ? caches.callerSecrets.resolve([owner, ...inherited], name) : undefined,
      workloadToken: (name) => {
        if (!tokens.has(name)) tokens.set(name, workloadTokenOf(sandbox, name));
        return tokens.get(name)!;
      },
    };
  }
}
