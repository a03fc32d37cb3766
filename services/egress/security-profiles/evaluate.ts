import { unzipSync } from 'node:zlib';
import type { McpToolPolicy, Reply } from '../../../crds/security-profile.ts';
import {
  hasAmbiguousPath,
  layersOf,
  matchRules,
  type MatchedRule,
  type RuleChain,
} from '../../domain/security-profile/chain.ts';
import {
  describeRule,
  type CompiledRule,
  type RuleOrigin,
} from '../../domain/security-profile/compile.ts';
import type { PodFacts, RuleFacts, RuleInputs } from '../../domain/security-profile/expressions.ts';
import { fillPlaceholders } from '../../domain/security-profile/inspection.ts';
import {
  CredentialUnavailable,
  MAX_BUFFERED_BODY_BYTES,
  type BufferedBody,
  type HttpRequest,
  type RuleDeps,
} from '../../domain/security-profile/request.ts';

const VERSIONS = ['2025-06-18', '2025-11-25', '2026-07-28'];
const CALL = 'tools/call';
/** The keys that say what is called. */
const TELLING = ['method', 'params', 'name'];
const TOKEN = /("[^"\\]*(?:\\[^]?[^"\\]*)*"?)(\s*:)?|[{}[,]/g;
/** Parsing takes time and memory by the token, not by the byte. */
const MAX_TOKENS = 200_000;
const MAX_INFLATION = 100;
const UTF8 = /;\s*charset=(utf-?8|"utf-?8")\s*(?=;|$)/i;

type Message = { method?: unknown; params?: { name?: unknown } | null } | null;

/**
 * Whether JSON is too long to parse, or ambiguous: some servers take the first of two equal keys,
 * and Go's ignore case.
 */
function isUnfit(json: string): boolean {
  const open: Set<string>[] = [];
  let count = 0;
  for (const [token, key, colon] of json.matchAll(TOKEN)) {
    if (++count > MAX_TOKENS) return true;
    if (token === '{') open.push(new Set());
    if (token === '}') open.pop();
    if (!colon || open.length > 2) continue;
    const name: string = JSON.parse(key!);
    const folded = name.toUpperCase().toLowerCase();
    if (!TELLING.includes(folded)) continue;
    if (folded !== name || open.at(-1)!.has(name)) return true;
    open.at(-1)!.add(name);
  }
  return false;
}

/**
 * The JSON-RPC messages in a body. `other` cannot be JSON-RPC, such as a form. `unclear` could be,
 * to some server.
 */
function read(
  { headers }: HttpRequest,
  { bytes, isWhole }: BufferedBody,
): Message[] | 'other' | 'unclear' {
  try {
    const coding = headers.get('content-encoding')?.toLowerCase() ?? 'identity';
    if (!/^(identity|(x-)?gzip|deflate)$/.test(coding)) return 'unclear';
    if (/charset/i.test(headers.get('content-type')?.replace(UTF8, '') ?? '')) return 'unclear';
    const maxOutputLength = Math.min(MAX_BUFFERED_BODY_BYTES, bytes.length * MAX_INFLATION);
    const plain = coding === 'identity' ? bytes : unzipSync(bytes, { maxOutputLength });
    if (/^[\w-]/.test(plain.toString('latin1', 0, 1))) return 'other';
    if (!isWhole) return 'unclear';
    const text = new TextDecoder('utf-8', { fatal: true }).decode(plain);
    if (isUnfit(text)) return 'unclear';
    const messages = [JSON.parse(text)].flat();
    return messages.some(Array.isArray) ? 'unclear' : messages;
  } catch {
    return 'unclear';
  }
}

/** Whether an MCP tool policy lets a request through, by the tools that its body calls. */
export function allowsMcp(
  policy: McpToolPolicy,
  request: HttpRequest,
  body: BufferedBody,
): boolean {
  const allowsUnknown = policy.defaultAction === 'allow';
  // Where any tool is denied, a body that cannot be read is too, since it could call that tool.
  const allowsUnclear = allowsUnknown && policy.rules.every(({ action }) => action === 'allow');
  if (request.headers.has('upgrade')) return allowsUnclear;
  if (body.bytes.length === 0) return true;

  const messages = read(request, body);
  if (typeof messages === 'string') return messages === 'other' ? allowsUnknown : allowsUnclear;
  return messages.every((message) => {
    if (message?.method === undefined) return true;
    if (typeof message.method !== 'string') return allowsUnclear;
    if (message.method !== CALL) return true;
    if (!VERSIONS.includes(request.headers.get('mcp-protocol-version') ?? ''))
      return policy.unsupportedVersionAction === 'passthrough';
    const tool = message.params?.name;
    if (typeof tool !== 'string') return allowsUnclear;
    const rule = policy.rules.find(
      ({ method, toolNames }) =>
        method === CALL && (!toolNames?.length || toolNames.includes(tool)),
    );
    return rule ? rule.action === 'allow' : allowsUnknown;
  });
}

/** What the rules decided for one request. */
export interface EvaluationResult {
  readonly result: 'passthrough' | 'mutated' | 'bypassed' | 'blocked' | 'error';
  /** What to send on, unless there is a `reply`. */
  readonly request: HttpRequest;
  readonly reply?: Reply;
  /** The rules that ran, in order. With a `reply`, the last one gave it. */
  readonly ran: readonly MatchedRule[];
  /** Why credentials could not be added, for the log. */
  readonly failures: readonly string[];
}

const AMBIGUOUS_PATH = {
  result: 'blocked',
  reply: { statusCode: 400, body: 'Rules cannot judge a path that has "." or ".." in it\n' },
} as const;

async function loadInputs({ inputs }: RuleOrigin, deps: RuleDeps): Promise<RuleInputs> {
  const loading = inputs.map(async (input) => {
    const data =
      'inline' in input
        ? input.inline
        : await deps.configMap(input.configMap.namespace, input.configMap.name);
    return [input.name, new Map(Object.entries(data as Record<string, string>))] as const;
  });
  return new Map(await Promise.all(loading));
}

/** The facts that a rule's expressions see. The rule must be one of a security profile. */
export async function loadFacts(
  { name: rule, profile }: CompiledRule,
  request: HttpRequest,
  pod: PodFacts,
  deps: RuleDeps,
): Promise<RuleFacts> {
  const { name, namespace } = profile!;
  const inputs = await loadInputs(profile!, deps).catch(() => undefined);
  return { request, pod, profile: { name, namespace }, rule, inputs };
}

/** How a rule ended its layer. */
type LayerEnd = Pick<EvaluationResult, 'result' | 'reply'>;

/** One request on its way through the rules. */
class Evaluation {
  readonly ran: MatchedRule[] = [];
  readonly failures: string[] = [];
  request: HttpRequest;

  constructor(
    private readonly original: HttpRequest,
    private readonly pod: PodFacts,
    private readonly deps: RuleDeps,
  ) {
    this.request = original;
  }

  /** Runs the layers until one answers the request. Undefined if none stopped or bypassed it. */
  async chain(chain: RuleChain): Promise<LayerEnd | undefined> {
    let end: LayerEnd | undefined;
    for (const rules of layersOf(chain)) {
      end = (await this.#layer(rules)) ?? end;
      if (end?.reply) break;
    }
    return end;
  }

  /** Rules match the request as it came to their layer, not as they edit it. */
  async #layer(rules: readonly CompiledRule[]): Promise<LayerEnd | undefined> {
    for (const match of matchRules(rules, this.request)) {
      const { rule } = match;
      const stopped = (reply?: Reply): Reply => ({
        statusCode: reply?.statusCode ?? 403,
        body: reply?.body ?? `Stopped by ${describeRule(rule)}\n`,
      });
      this.ran.push(match);
      if (rule.bypass) return { result: 'bypassed' };
      if (rule.block) return { result: 'blocked', reply: stopped(rule.block) };
      if (rule.mcp && !allowsMcp(rule.mcp, this.request, await this.deps.body()))
        return { result: 'blocked', reply: stopped(rule.mcp.denyResponse) };
      try {
        await this.#edit(rule);
      } catch (error) {
        // An expression's error may quote the credential.
        const why = error instanceof CredentialUnavailable ? error.message : 'an expression failed';
        this.failures.push(`${describeRule(rule)}: ${why}`);
        const detail = rule.profile ? '' : `: ${why}`;
        const body = `Cannot add the credential for ${describeRule(rule)}${detail}\n`;
        if (!rule.token?.failsOpen) return { result: 'error', reply: { statusCode: 403, body } };
      }
    }
  }

  async #edit(rule: CompiledRule): Promise<void> {
    const { original, pod, deps } = this;
    for (const [name, value] of rule.edits) {
      const isCallers = value !== undefined && !rule.profile;
      this.#set(name, isCallers ? await fillPlaceholders(value, original, deps) : value);
    }
    if (!rule.token) return;
    const facts = await loadFacts(rule, original, pod, deps);
    const { headers = {}, target } = await rule.token.apply(facts, this.request, deps);
    for (const [name, value] of Object.entries(headers)) this.#set(name, value);
    if (target) this.request = { ...this.request, target };
  }

  #set(name: string, value: string | undefined): void {
    const headers = new Map(this.request.headers);
    if (value === undefined) headers.delete(name);
    else headers.set(name, value);
    this.request = { ...this.request, headers };
  }
}

/** Runs a sandbox's rules on a request. It has no effects but those that it asks of `deps`. */
export async function evaluateRequest(
  chain: RuleChain,
  original: HttpRequest,
  pod: PodFacts,
  deps: RuleDeps,
): Promise<EvaluationResult> {
  const run = new Evaluation(original, pod, deps);
  const end = hasAmbiguousPath(chain, original) ? AMBIGUOUS_PATH : await run.chain(chain);
  const { request, ran, failures } = run;
  return {
    result: request === original ? 'passthrough' : 'mutated',
    ...end,
    request,
    ran,
    failures,
  };
}
