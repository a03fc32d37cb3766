import { RECORD_LABEL } from '../../crds/labels.ts';
import { DomainError } from '../platform/errors.ts';
import type { Kube } from '../platform/kube/client.ts';
import { ignoring } from '../platform/kube/errors.ts';
import { sharedStore } from '../platform/kube/registry.ts';
import { CONFIG_MAPS, type ConfigMap } from '../platform/kube/resources.ts';
import type { Store } from '../platform/kube/store.ts';
import { Quota, type QuotaLimit } from './quota/limits.ts';

/** The label's value is the format's version. */
const FORMAT_LABEL = RECORD_LABEL.team;
const NAME_PREFIX = 'sandbar-team-';

/** What can be set for a team. */
export interface TeamTerms {
  /** Its quota, over those of its keys. With none, it is unlimited. */
  readonly limits: readonly QuotaLimit[];
  /** Whether its keys can use each other's sandboxes and snapshots. */
  readonly sharing: boolean;
}

/** Teams' quotas and sharing, a ConfigMap each in the system namespace. A team with none has neither. */
export class TeamSettings {
  private constructor(
    private readonly store: Store<ConfigMap>,
    private readonly namespace: string,
  ) {}

  static async watch(kube: Kube, namespace: string, signal: AbortSignal): Promise<TeamSettings> {
    const scope = { namespace, labelSelector: `${FORMAT_LABEL}=1` };
    return new TeamSettings(await sharedStore(kube, CONFIG_MAPS, scope, signal), namespace);
  }

  /** The names of the teams for which anything was ever set. */
  names(): string[] {
    return [...this.store.all()].map(({ metadata }) => metadata.name.slice(NAME_PREFIX.length));
  }

  /** A team's quota. One that is unreadable throws, since it must not pass for none. */
  limitsOf(team: string): readonly QuotaLimit[] {
    const text = this.store.get(this.#keyOf(team))?.data?.quota;
    try {
      return text ? Quota.parse(JSON.parse(text)).limits : [];
    } catch {
      const message = `The quota of the team "${team}" is unreadable. An admin has to set it again`;
      throw new DomainError('unavailable', message);
    }
  }

  isSharing(team: string): boolean {
    return this.store.get(this.#keyOf(team))?.data?.sharing === 'true';
  }

  /** Takes in what another replica may have set a moment ago. */
  async refresh(team: string): Promise<void> {
    await this.store.read(this.#keyOf(team));
  }

  /** Sets what is given, and leaves the rest as it is. */
  async change(team: string, { limits, sharing }: Partial<TeamTerms>): Promise<void> {
    const metadata = {
      namespace: this.namespace,
      name: NAME_PREFIX + team,
      labels: { [FORMAT_LABEL]: '1' },
    };
    const data = {
      ...(limits && { quota: JSON.stringify({ limits }) }),
      ...(sharing !== undefined && { sharing: `${sharing}` }),
    };
    const created = await this.store.create({ metadata, data }).catch(ignoring(409));
    if (!created) await this.store.patch({ metadata }, { data });
  }

  #keyOf(team: string): string {
    return `${this.namespace}/${NAME_PREFIX}${team}`;
  }
}
