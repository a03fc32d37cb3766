import { z } from 'zod';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { DomainError } from '../../platform/errors.ts';
import { nameField } from '../../platform/name-rules.ts';
import { teamNamed } from '../keys/api-key.ts';
import type { ApiKeys } from '../keys/api-keys.ts';
import type { RequestLimiter } from '../request-limiter.ts';
import { relayToVolumeServer } from '../volumes/relay.ts';
import {
  apiKeyIn,
  volumeIdOf,
  volumeNameOf,
  volumeTeamOf,
  volumeToken,
  type Volume,
} from '../../domain/volume.ts';
import type { Volumes } from '../volumes/volumes.ts';
import { givenSecretOf } from './authenticate.ts';
import { handleContentErrors } from './errors.ts';
import { domainFor, refuseUnread } from './fields.ts';
import { newRouter, type ApiContext, type ApiSettings } from './router.ts';

const NewVolume = z.looseObject({
  name: nameField({ maxLength: 128, signs: '-_', plainEnds: [] }),
});

export interface VolumeRouteDeps extends Pick<ApiSettings, 'domains'> {
  readonly keyring: Keyring;
  /** Undefined when auth is off. */
  readonly keys?: ApiKeys;
  readonly limiter: RequestLimiter;
  /** Undefined when the config names no StorageClass for them. */
  readonly volumes?: Volumes;
}

function requireVolumes({ volumes }: VolumeRouteDeps): Volumes {
  if (volumes) return volumes;
  const message = 'Sandbar does not support volumes until its config has volumes.storageClassName';
  throw new DomainError('unsupported', message);
}

const presentVolume = (volume: Volume) => ({
  volumeID: volumeIdOf(volume),
  name: volumeNameOf(volume),
});

/** Creating, listing and deleting a team's volumes. */
export function volumeRoutes(deps: VolumeRouteDeps) {
  const withToken = (ctx: ApiContext, volume: Volume) => ({
    ...presentVolume(volume),
    token: volumeToken(
      deps.keyring,
      volumeIdOf(volume),
      givenSecretOf(ctx),
      Date.now() + requireVolumes(deps).settings.tokenSeconds * 1000,
    ),
    domain: domainFor(ctx.host, deps.domains),
  });
  return newRouter()
    .post('/volumes', async (ctx) => {
      const volumes = requireVolumes(deps);
      const { name, ...unread } = NewVolume.parse(ctx.request.body);
      refuseUnread(unread);
      ctx.body = withToken(ctx, await volumes.create(ctx.state.key, name, ctx.state.signal));
      ctx.status = 201;
    })
    .get('/volumes', async (ctx) => {
      ctx.body = (await requireVolumes(deps).list(ctx.state.key)).map(presentVolume);
    })
    .get('/volumes/:id', async (ctx) => {
      ctx.body = withToken(ctx, await requireVolumes(deps).get(ctx.state.key, ctx.params.id));
    })
    .delete('/volumes/:id', async (ctx) => {
      await requireVolumes(deps).delete(ctx.state.key, ctx.params.id);
      ctx.status = 204;
    });
}

/** The routes of a volume's server, with their methods. */
const CONTENT_ROUTES = {
  path: ['get', 'patch', 'delete'],
  dir: ['get', 'post'],
  file: ['get', 'put'],
  usage: ['get'],
} as const;

/** Throws unless a request has this volume's token, from an API key that still works. */
async function requireToken(
  { keyring, keys }: VolumeRouteDeps,
  ctx: ApiContext<'/:id'>,
): Promise<void> {
  const refusal = (why: string) =>
    new DomainError('unauthorized', `${why}. Get a new token with Volume.connect`);
  const token = /^Bearer +(\S+)$/i.exec(ctx.get('Authorization'))?.[1] ?? '';
  const apiKey = apiKeyIn(keyring, ctx.params.id, token, Date.now());
  if (apiKey === undefined)
    throw refusal('The Authorization header has no token of this volume, or one that has expired');
  await keys?.authenticate(apiKey).catch((error: unknown) => {
    const isRefused = error instanceof DomainError && error.code === 'unauthorized';
    throw isRefused ? refusal("This token's API key was deleted or rotated") : error;
  });
}

/** A volume's files, for whoever has its token. Each request is relayed to the volume's server. */
export function volumeContentRoutes(deps: VolumeRouteDeps) {
  const pass = (route: string) => async (ctx: ApiContext<'/:id'>) => {
    const volumes = requireVolumes(deps);
    const id = ctx.params.id;
    const { signal } = ctx.state;
    await requireToken(deps, ctx);
    const volume = await volumes.withId(id);
    // The SDKs would report a 404 as a missing path.
    if (!volume) throw new DomainError('unauthorized', "This token's volume was deleted");

    await deps.limiter.during({ id, team: teamNamed(volumeTeamOf(volume)) }, async () => {
      const socket = await volumes.servers.connect(volume, signal);
      await relayToVolumeServer(socket, `/${route}?${ctx.querystring}`, ctx.req, ctx.res, signal);
    });
  };

  const router = newRouter();
  for (const [route, methods] of Object.entries(CONTENT_ROUTES)) {
    for (const method of methods) {
      router[method](`/volumecontent/:id/${route}`, handleContentErrors, pass(route));
    }
  }
  return router;
}
