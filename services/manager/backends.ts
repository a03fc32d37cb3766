import { MYSQL_ENTRIES } from '../../crds/names.ts';
import { requireStoreSettings, type ManagerSettings } from '../../crds/settings.ts';
import { DeletedKeys } from '../domain/deleted-keys.ts';
import { StateStore } from '../domain/saved-state/store.ts';
import { TeamSettings } from '../domain/teams.ts';
import type { OidcClient } from '../domain/tokens/traffic.ts';
import { readSecretTexts } from '../platform/cluster.ts';
import type { Kube } from '../platform/kube/client.ts';
import { decodeKey, type KeyStore } from './keys/api-key.ts';
import { ApiKeys } from './keys/api-keys.ts';
import { LastUsed } from './keys/last-used.ts';
import { MysqlKeyStore } from './keys/mysql-store.ts';
import { SecretKeyStore } from './keys/secret-store.ts';
import { People } from './people/people.ts';
import { PersonTokens } from './people/tokens.ts';

/**
 * Opens the key store, and reads the OIDC client's login, as far as the settings name
 * them. The credentials are in the operator's Secrets. Connections last until `signal` fires.
 */
export async function openBackends(kube: Kube, env: ManagerSettings, signal: AbortSignal) {
  const entriesOf = <Entry extends string>(name: string, ...required: Entry[]) =>
    readSecretTexts(kube, { namespace: env.SYSTEM_NAMESPACE, name }, required, signal);

  async function keyStore(adminSecret: string): Promise<KeyStore> {
    if (env.MYSQL_SECRET) {
      const { dsn, pepper } = MYSQL_ENTRIES;
      const given = await entriesOf(env.MYSQL_SECRET, dsn, pepper);
      return MysqlKeyStore.open({ dsn: given[dsn], pepper: given[pepper], adminSecret }, signal);
    }
    const store = await SecretKeyStore.open(kube, env.SYSTEM_NAMESPACE, signal);
    if (!env.KEEP_PLAIN_KEYS) await store.hashPlainKeys();
    return store;
  }

  async function keys(): Promise<ApiKeys> {
    const admin = await entriesOf(env.ADMIN_KEY_SECRET, env.ADMIN_KEY_ENTRY);
    const secret = decodeKey(admin[env.ADMIN_KEY_ENTRY]!);
    const deleted = await DeletedKeys.watch(kube, env.SYSTEM_NAMESPACE, signal);
    const teams = await TeamSettings.watch(kube, env.SYSTEM_NAMESPACE, signal);
    const lastUsed = env.STORE_BUCKET
      ? new LastUsed(new StateStore(kube, requireStoreSettings(env)).bucket)
      : undefined;
    const tokens = env.SIGN_IN && PersonTokens.follow(env.SIGN_IN, env, signal);
    const people = tokens && (await People.watch(kube, env.SYSTEM_NAMESPACE, tokens, signal));
    return new ApiKeys(kube, await keyStore(secret), secret, deleted, teams, lastUsed, people);
  }

  async function oidcClient(name: string): Promise<OidcClient> {
    const { clientId, clientSecret } = await entriesOf(name, 'clientId', 'clientSecret');
    return { id: clientId, secret: clientSecret };
  }

  return {
    keys: env.AUTH ? await keys() : undefined,
    oidcClient: env.OIDC_CLIENT_SECRET ? await oidcClient(env.OIDC_CLIENT_SECRET) : undefined,
  };
}
