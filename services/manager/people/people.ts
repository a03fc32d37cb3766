import { RECORD_LABEL } from '../../../crds/labels.ts';
import type { Index } from '../../platform/kube/cache.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { ignoring } from '../../platform/kube/errors.ts';
import { CONFIG_MAPS, type ConfigMap } from '../../platform/kube/resources.ts';
import { Store } from '../../platform/kube/store.ts';
import { teamNamed, type ApiKey } from '../keys/api-key.ts';
import { personNamed } from './person.ts';
import type { PersonTokens } from './tokens.ts';

/** The label's value is the format's version. */
const LABELS = { [RECORD_LABEL.person]: '1' };
const labelSelector = `${RECORD_LABEL.person}=1`;

const BY_TEAM: Index<ConfigMap> = ({ data }) => (data?.team ? [data.team] : []);

const nameOf = (id: string): string => `sandbar-${id}`;

const personIn = ({ data }: ConfigMap): ApiKey =>
  personNamed(data?.id ?? '', data?.name ?? '', teamNamed(data?.team ?? ''));

/**
 * The people who may own something, a ConfigMap each in the system namespace. A record gives no right:
 * it puts a name and a team to an owner's ID.
 */
export class People {
  private constructor(
    private readonly store: Store<ConfigMap>,
    private readonly namespace: string,
    readonly tokens: PersonTokens,
  ) {}

  static async watch(
    kube: Kube,
    namespace: string,
    tokens: PersonTokens,
    signal: AbortSignal,
  ): Promise<People> {
    const store = new Store(kube, CONFIG_MAPS, { namespace, labelSelector });
    return new People(await store.sync(signal), namespace, tokens);
  }

  get(id: string): ApiKey | undefined {
    const map = this.store.get(`${this.namespace}/${nameOf(id)}`);
    return map && personIn(map);
  }

  /** The IDs of a team's people, in the same order on every replica. */
  idsOf(team: string): string[] {
    return [...this.store.find(BY_TEAM, team)].map(({ data }) => data!.id!).sort();
  }

  /** Every person's ID, read from the API server. */
  async ids(): Promise<string[]> {
    const maps = await this.store.search({});
    return maps.map((map) => personIn(map).id);
  }

  /** Records a person. It writes only for a new one, or a new name. */
  async record({ id, name, team }: ApiKey): Promise<void> {
    const known = this.store.get(`${this.namespace}/${nameOf(id)}`);
    const data = { id, name, team: team.name };
    if (known?.data?.name === name) return;
    if (known && (await this.store.update(known, () => ({ data })))) return;
    const metadata = { namespace: this.namespace, name: nameOf(id), labels: LABELS };
    await this.store.create({ metadata, data }).catch(ignoring(409));
  }

  async remove(id: string): Promise<void> {
    const map = await this.store.read(`${this.namespace}/${nameOf(id)}`);
    if (map) await this.store.delete(map);
  }
}
