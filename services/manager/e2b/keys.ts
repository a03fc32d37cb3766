import { z } from 'zod';
import { Quota } from '../../domain/quota/limits.ts';
import { DNS_LABEL, nameProblem } from '../../platform/name-rules.ts';
import { decodeKey, encodeKey, type ApiKey } from '../keys/api-key.ts';
import type { ApiKeys } from '../keys/api-keys.ts';
import { givenSecretOf } from './authenticate.ts';
import { newRouter } from './router.ts';

const name = z
  .string()
  .min(1, 'cannot be empty')
  .regex(/^[^\p{Cc}\p{Cs}]*$/u, 'must be one line of text')
  .refine((text) => Buffer.byteLength(text) <= 255, 'must be at most 255 bytes');
/** A team is a namespace, without the `--` that parts a namespace from a name in a long sandbox ID. */
const teamName = z
  .string()
  .nullish()
  .transform((given) => given || undefined)
  .superRefine((given, context) => {
    const problem = given && nameProblem(given, DNS_LABEL);
    if (problem) context.addIssue(`must be a namespace, whose name ${problem}`);
    else if (given?.includes('--')) context.addIssue('must be a namespace without "--"');
  });

const MAX_OVERLAP_SECONDS = 30 * 86_400;

const NewKey = z.strictObject({ name, teamName, quota: Quota.nullish() });
const Change = z.strictObject({ name: name.optional(), quota: Quota.nullish() });
const Rotation = z.strictObject({
  overlapSeconds: z.int().min(0).max(MAX_OVERLAP_SECONDS).nullish(),
});

/**
 * An API key as E2B shows it. Nothing of a secret is kept, so only a new key's mask shows any of
 * it.
 */
const presentKey = ({ id, name, createdAt, createdBy, team, limits }: ApiKey, key = '') => ({
  id,
  name,
  createdAt,
  team,
  lastUsed: null,
  createdBy: createdBy ? { id: createdBy, email: '' } : null,
  quota: limits.length > 0 ? { limits } : undefined,
  mask: {
    prefix: key.slice(0, 4),
    valueLength: key.slice(4).length,
    maskedValuePrefix: key.slice(4, 6),
    maskedValueSuffix: key.slice(-4),
  },
});

const presentWithSecret = ({ key, secret }: { key: ApiKey; secret: string }) => ({
  ...presentKey(key, encodeKey(secret)),
  key: encodeKey(secret),
});

/** Teams and their API keys. */
export const keyRoutes = (keys: ApiKeys) =>
  newRouter()
    .get('/teams', async (ctx) => {
      const { key } = ctx.state;
      // A client that has logged in with a bearer token takes its API key from this list.
      const ownKey = ctx.get('X-API-Key') ? '' : givenSecretOf(ctx);
      ctx.body = (await keys.teams(key)).map(({ id, name }) => ({
        teamID: id,
        name,
        apiKey: name === key.team.name ? ownKey : '',
        isDefault: name === key.team.name,
      }));
    })
    .get('/api-keys', async (ctx) => {
      const query = z.object({ teamName }).parse(ctx.query);
      ctx.body = (await keys.list(ctx.state.key, query.teamName)).map((key) => presentKey(key));
    })
    .get('/api-keys/compatible', (ctx) => {
      ctx.body = { key: encodeKey(decodeKey(givenSecretOf(ctx))) };
    })
    .post('/api-keys', async (ctx) => {
      const { quota, ...wanted } = NewKey.parse(ctx.request.body);
      const { key, signal } = ctx.state;
      ctx.body = presentWithSecret(await keys.create(key, { ...wanted, ...quota }, signal));
      ctx.status = 201;
    })
    .post('/api-keys/:id/rotate', async (ctx) => {
      const overlapMs = (Rotation.parse(ctx.request.body).overlapSeconds ?? 0) * 1000;
      ctx.body = presentWithSecret(await keys.rotate(ctx.state.key, ctx.params.id, overlapMs));
      ctx.status = 201;
    })
    .patch('/api-keys/:id', async (ctx) => {
      const { quota, ...named } = Change.parse(ctx.request.body);
      const change = { ...named, ...(quota === null ? { limits: [] } : quota) };
      ctx.body = presentKey(await keys.change(ctx.state.key, ctx.params.id, change));
    })
    .delete('/api-keys/:id', async (ctx) => {
      await keys.remove(ctx.state.key, ctx.params.id);
      ctx.status = 204;
    });
