import type { Sandbox } from '../../../crds/sandbox.ts';
import { CALLER_RULES } from '../../domain/network/caller-rules.ts';
import { enforceNetwork } from '../../domain/network/io/enforce.ts';
import {
  hasNetworkRules,
  networkRulesAnnotation,
  readNetworkRequest,
  type NetworkRequest,
} from '../../domain/network/network-request.ts';
import { checkAnnotationsFit } from '../../domain/sandbox/annotation-limits.ts';
import { demand } from '../../domain/sandbox/capabilities.ts';
import { requireClaim } from '../../domain/sandbox/claim-record.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import { stateOf } from '../../domain/sandbox/lifecycle.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import { updateLiveSandbox } from '../owned-sandboxes.ts';
import { checkNetworkRequest } from './check-network.ts';

/** Replaces a running sandbox's rules, all but its security rules, and resolves once they are in force. */
export async function updateNetwork(
  deps: SandboxDeps,
  seen: Sandbox,
  egress: Omit<NetworkRequest, 'securityRules'>,
): Promise<void> {
  const { sandboxes, keyring } = deps;
  const id = idOf(seen);
  const { workloadTokens } = requireClaim(seen);
  await checkNetworkRequest(deps, egress, { workloadTokens, namespace: seen.metadata.namespace });
  const updated = await updateLiveSandbox(deps, seen, (current) => {
    if (stateOf(current, Date.now()) !== 'running') {
      throw new DomainError('conflict', `Sandbox '${id}' is paused. Resume it first`);
    }
    const before = readNetworkRequest(keyring, current);
    const rules = { ...egress, securityRules: before?.securityRules ?? [] };
    if (!before && !hasNetworkRules(rules)) return undefined;
    demand(current, 'networkRules');
    const annotations = networkRulesAnnotation(keyring, current, rules);
    checkAnnotationsFit(current, annotations);
    return { metadata: { annotations } };
  });

  await enforceNetwork(deps, updated).catch(async (error: unknown) => {
    if (!(error instanceof DomainError && error.code === 'unsupported')) {
      const message = `The rules are stored, but are not in force yet. ${messageOf(error)}`;
      throw new DomainError('unreachable', message);
    }
    // Left on the Sandbox, rules that cannot hold would keep its next pod from starting.
    await sandboxes.update(updated, () => ({
      metadata: { annotations: { [CALLER_RULES]: null } },
    }));
    throw error;
  });
}
