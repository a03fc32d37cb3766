import { isDeepStrictEqual } from 'node:util';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import type { NewObject } from '../../platform/kube/resources.ts';
import type { CallerRules } from '../../protocol/agent/caller-rules.ts';
import { openInspection, sealInspection, type Inspection } from '../security-profile/inspection.ts';
import { CALLER_RULES, callerRulesOf } from './caller-rules.ts';
import { openProxy, sealProxy, type EgressProxy } from './egress-proxy.ts';

/**
 * The network rules that a caller asks for, in the clear, before they are sealed for one sandbox.
 */
export type NetworkRequest = Pick<
  CallerRules,
  'allowInternetAccess' | 'allowOut' | 'denyOut' | 'dnsServers'
> &
  Inspection & { readonly proxy?: EgressProxy };

/** The request of a caller who asks for no rules. */
export const EMPTY_NETWORK_REQUEST: NetworkRequest = {
  allowInternetAccess: true,
  allowOut: [],
  denyOut: [],
  transforms: {},
  securityRules: [],
};

/** The rules that stop all traffic out. */
export const NO_NETWORK: NetworkRequest = { ...EMPTY_NETWORK_REQUEST, allowInternetAccess: false };

/** Whether a request asks for anything but open access. */
export const hasNetworkRules = (request: NetworkRequest): boolean =>
  !isDeepStrictEqual(request, EMPTY_NETWORK_REQUEST);

/** The annotation that gives a sandbox the requested rules in place of those that it has. */
export function networkRulesAnnotation(
  keyring: Keyring,
  sandbox: NewObject,
  request: NetworkRequest,
): Record<string, string> {
  const { allowInternetAccess, allowOut, denyOut, dnsServers, proxy } = request;
  const rules: CallerRules = {
    version: dnsServers || proxy ? 2 : 1,
    revision: (callerRulesOf(sandbox)?.revision ?? 0) + 1,
    allowInternetAccess,
    allowOut,
    denyOut,
    dnsServers,
    inspection: sealInspection(keyring, sandbox.metadata.uid!, request),
    proxy: proxy && sealProxy(keyring, sandbox.metadata.uid!, proxy),
  };
  return { [CALLER_RULES]: JSON.stringify(rules) };
}

/**
 * The rules for a new sandbox until its claim, since a snapshot's files or a caller's image run
 * before that. Nothing can be sealed for it yet, so where a rule would block requests, or a proxy
 * carry them, all are stopped.
 */
export function rulesUntilClaimed({
  allowInternetAccess,
  allowOut,
  denyOut,
  dnsServers,
  securityRules,
  proxy,
}: NetworkRequest): NetworkRequest {
  return proxy || securityRules.some(({ actions }) => actions.block)
    ? NO_NETWORK
    : {
        ...EMPTY_NETWORK_REQUEST,
        allowInternetAccess,
        allowOut,
        denyOut,
        ...(dnsServers && { dnsServers }),
      };
}

/** A sandbox's stored rules, unsealed. Undefined if it has never had any. */
export function readNetworkRequest(keyring: Keyring, sandbox: Sandbox): NetworkRequest | undefined {
  const rules = callerRulesOf(sandbox);
  if (!rules) return undefined;
  const { allowInternetAccess, allowOut, denyOut, dnsServers, inspection } = rules;
  const opened = openInspection(keyring, sandbox.metadata.uid, inspection);
  const proxy = openProxy(keyring, sandbox.metadata.uid, rules.proxy);
  return {
    allowInternetAccess,
    allowOut,
    denyOut,
    ...opened,
    ...(dnsServers && { dnsServers }),
    ...(proxy && { proxy }),
  };
}
