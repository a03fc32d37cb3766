import type { Config } from '../config/index.ts';
import type { Component } from './components.ts';
import type { Env, Mount } from './pod.ts';

const SENDERS: readonly Component[] = ['controller', 'manager'];
const HEADERS_DIR = '/etc/sandbar/tracing-headers';
const CA_DIR = '/etc/sandbar/tracing-ca';

/** What a service needs to reach the collector. Nothing that runs beside sandboxes gets it. */
export function tracingAccess(
  { tracing }: Config,
  component: Component,
): { env: Env; mounts: Mount[] } {
  if (!tracing || !SENDERS.includes(component)) return { env: {}, mounts: [] };
  const { endpoint, sampleRatio, headersSecret, caConfigMap, caKey } = tracing;
  const mounts: Mount[] = [];
  if (headersSecret) {
    const secret = { secretName: headersSecret };
    mounts.push({ path: HEADERS_DIR, volume: { name: 'tracing-headers', secret } });
  }
  if (caConfigMap) {
    const configMap = { name: caConfigMap, items: [{ key: caKey, path: 'ca.crt' }] };
    mounts.push({ path: CA_DIR, volume: { name: 'tracing-ca', configMap } });
  }
  const env = {
    TRACING_ENDPOINT: endpoint,
    TRACING_SAMPLE_RATIO: sampleRatio,
    TRACING_HEADERS_DIR: headersSecret && HEADERS_DIR,
    TRACING_CA_FILE: caConfigMap && `${CA_DIR}/ca.crt`,
  };
  return { env, mounts };
}
