import type { SecurityProfile } from '../../../crds/security-profile.ts';
import type { Kube } from '../../lib/kube/client.ts';
import { withConditions } from '../../lib/kube/conditions.ts';
import { GLOBAL_SECURITY_PROFILES, keyOf, SECURITY_PROFILES } from '../../lib/kube/resources.ts';
import { Store } from '../../lib/kube/store.ts';
import { Queue } from '../queue.ts';
import { saveStatus } from '../save-status.ts';
import { NO_AGENTS } from './programmed.ts';

/** Without node agents there is no egress service either, to tell that no profile is in force. */
export async function refuseProfiles(kube: Kube, signal: AbortSignal): Promise<void> {
  for (const resource of [SECURITY_PROFILES, GLOBAL_SECURITY_PROFILES]) {
    const store = await new Store<SecurityProfile>(kube, resource).sync(signal);
    const refuse = async (key: string) => {
      const profile = store.get(key);
      if (!profile) return {};
      const { metadata, status } = profile;
      const verdicts = { Accepted: null, ResolvedRefs: null, Programmed: NO_AGENTS };
      const conditions = withConditions(status?.conditions, verdicts, Date.now());
      await saveStatus(store, profile, {
        ...status,
        observedGeneration: metadata.generation,
        conditions,
      });
      return {};
    };
    const queue = new Queue('securityprofile', refuse, 1, signal);
    store.onChange((next) => next && queue.add(keyOf(next)));
    for (const profile of store.all()) queue.add(keyOf(profile));
  }
}
