import { createPublicKey, sign, verify, type KeyObject } from 'node:crypto';

/** The body of `POST /init`, as E2B's envd takes it. */
export interface InitRequest {
  /** Absent for a sandbox that was created with `secure: false`. */
  readonly accessToken?: string;
  readonly envVars: Readonly<Record<string, string>>;
  /** The sandbox's identity token. E2B's envd is never sent one. */
  readonly identityToken?: string;
  /** `true` keeps tunnels from servers that listen only on loopback. */
  readonly hidesLoopback?: boolean;
  readonly defaultUser?: string;
  readonly defaultWorkdir?: string;
}

/** The reply header by which a runtime says that it hides such servers. An older one ignores the wish. */
export const LOOPBACK_HIDDEN_HEADER = 'x-sandbar-loopback-hidden';

/** The header that carries the signature of `/init` or of a control call. */
export const INIT_SIGNATURE_HEADER = 'x-sandbar-signature';

// Root in a sandbox can read its own request. Naming the pod makes it useless anywhere else.
const message = (podUid: string, body: Buffer, call: string): Buffer =>
  Buffer.concat([Buffer.from(`sandbar-${call}-v1\n${podUid}\n`), body]);

/** Signs the body of `/init`, or of the control call `call`, for one pod. */
export function signInit(
  privateKey: KeyObject,
  podUid: string,
  body: Buffer,
  call = 'init',
): string {
  return sign(null, message(podUid, body, call), privateKey).toString('base64url');
}

/** Whether `signature` is what `signInit` gives for this pod, body and call. */
export function verifyInit(
  publicKey: KeyObject,
  podUid: string,
  body: Buffer,
  signature: string,
  call = 'init',
): boolean {
  return verify(null, message(podUid, body, call), publicKey, Buffer.from(signature, 'base64url'));
}

/** Encodes the public half of an Ed25519 key, short enough for an environment variable. */
export function encodeInitKey(key: KeyObject): string {
  return key.export({ format: 'jwk' }).x as string;
}

export function decodeInitKey(x: string): KeyObject {
  return createPublicKey({ key: { kty: 'OKP', crv: 'Ed25519', x }, format: 'jwk' });
}

/**
 * The header in which the runtime reports how long its part of a call took. It cannot send a span:
 * it has neither a collector's address nor a credential for one.
 */
export const TIMING_HEADER = 'server-timing';

export const formatTiming = (ms: number): string => `runtime;dur=${ms.toFixed(3)}`;

/** Reads the milliseconds from that header. It accepts only what `formatTiming` writes. */
export function parseTiming(header: unknown): number | undefined {
  const ms = typeof header === 'string' && /^runtime;dur=(\d{1,9}\.\d{3})$/.exec(header)?.[1];
  return ms ? Number(ms) : undefined;
}
