import { unescape } from 'node:querystring';
import { objectNameField } from '../../../crds/fields.ts';
import { ESSENTIAL_HEADERS, HOP_BY_HOP_HEADERS, isHttpToken } from '../../platform/http/headers.ts';
import { throwInvalid } from './invalid.ts';

/** All that is known of a connection before it is read. */
export interface HttpDestination {
  /** `https` is any TLS, and `tcp` is neither that nor HTTP. */
  readonly scheme: 'http' | 'https' | 'tcp';
  /** A lowercase name with no last dot, or an address with no brackets. */
  readonly host: string;
  readonly port: number;
}

/** The head of a request out of a sandbox, as rules see it. */
export interface HttpRequest extends HttpDestination {
  readonly method: string;
  /** The path and the query, as they were sent. */
  readonly target: string;
  /** The headers by lower-case name. The values of a repeated header are joined. */
  readonly headers: ReadonlyMap<string, string>;
}

/** They say where a request goes, or how it is framed and carried. */
const FIXED_HEADERS = new Set([...HOP_BY_HOP_HEADERS, ...ESSENTIAL_HEADERS, 'expect', 'trailer']);

/** Whether a rule may write or remove the header with this lower-case name. */
export const isEditableHeader = (name: string): boolean =>
  isHttpToken(name) && name === name.toLowerCase() && !FIXED_HEADERS.has(name);

export const requestPathOf = ({ target }: HttpRequest): string => target.split('?', 1)[0]!;

export const requestQueryOf = (request: HttpRequest): URLSearchParams =>
  new URLSearchParams(request.target.slice(requestPathOf(request).length));

/** The first value of each query parameter. */
export const firstValuesOf = (query: URLSearchParams): Map<string, string> =>
  new Map([...query].reverse());

/** One spelling for the paths that servers take to be the same, such as `//%61dmin` and `/admin`. */
export const plainPath = (path: string): string => unescape(path).replace(/[/\\]+/g, '/');

/**
 * Whether a path has `.` or `..` in it. Servers resolve these in different ways, so no rule could
 * tell what is asked for.
 */
export const hasDotSegment = (path: string): boolean => /\/\.\.?([/;]|$)/.test(plainPath(path));

/** What a credential provider is asked for. */
export interface ProviderCall {
  readonly credentialProviderName: string;
  readonly credentialType: 'apiKey' | 'stsToken';
  readonly extraMetadata?: object;
}

/** The decoded entries of a Secret or a ConfigMap. */
export type SecretEntries = Readonly<Record<string, string | undefined>>;

/** The start of a request's body, which is all of it unless it is too large to hold. */
export interface BufferedBody {
  readonly bytes: Buffer;
  readonly isWhole: boolean;
}

/** The most of a request's body that is held for a rule to read. */
export const MAX_BUFFERED_BODY_BYTES = 8 * 2 ** 20;

/** A credential cannot be added. The message holds none, so it can be logged. */
export class CredentialUnavailable extends Error {}

/** All that rules need from beyond the request's head. Each is asked for only when a rule needs it. */
export interface RuleDeps {
  body(): Promise<BufferedBody>;
  secret(namespace: string, name: string): Promise<SecretEntries>;
  configMap(namespace: string, name: string): Promise<SecretEntries>;
  /** Asks the credential provider, which gives the same entries as a Secret would have. */
  provider(call: ProviderCall): Promise<SecretEntries>;
  /** One of the secrets that the sandbox's owner keeps with the E2B API. */
  callerSecret(name: string): string | undefined;
  /** Signs one of the workload tokens that the sandbox was created with. */
  workloadToken(name: string): Promise<string | undefined>;
}

/**
 * The Secret or ConfigMap that a security profile in the namespace `own` names. It reaches only
 * that namespace. A global one has none, and reaches any.
 */
export function resolveReference(own: string, given: { name?: string; namespace?: string }) {
  const name = given.name!;
  const namespace = given.namespace || own || undefined;
  if (own && namespace !== own)
    throwInvalid(`a SecurityProfile cannot read from another namespace, such as ${namespace}`);
  for (const part of [name, namespace ?? name])
    if (!objectNameField().safeParse(part).success) throwInvalid(`"${part}" is no Kubernetes name`);
  return { name, namespace };
}
