import { z } from 'zod';
import { Quota } from '../../domain/quota/limits.ts';
import { DNS_LABEL, nameProblem } from '../../platform/name-rules.ts';
import type { KeyInfo } from '../../protocol/api/teams.ts';
import { decodeKey, encodeKey, KEY_PREFIX, type ApiKey } from '../keys/api-key.ts';
import type { ApiKeys } from '../keys/api-keys.ts';
import { givenSecretOf } from './authenticate.ts';
import { newRouter } from './router.ts';

const name = z
  .string()
  .min(1, 'cannot be empty')
  .regex(/^[^\p{Cc}\p{Cs}]*$/u, 'must be one line of text')
  .refine((text) => Buffer.byteLength(text) <= 255, 'must be at most 255 bytes');
/** A team is a namespace, without the `--` that parts a namespace from a name in a long sandbox ID. */
export const teamName = z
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

/** An API key as E2B shows it. */
const presentKey = (
  { id, name, createdAt, createdBy, team, limits, mask }: ApiKey,
  lastUsedMs?: number,
): KeyInfo => ({
  id,
  name,
  createdAt,
  team,
  lastUsed: lastUsedMs ? new Date(lastUsedMs).toISOString() : null,
  createdBy: createdBy ? { id: createdBy, email: '' } : null,
  quota: limits.length > 0 ? { limits } : undefined,
  mask: {
    prefix: mask ? KEY_PREFIX : '',
    valueLength: mask?.length ?? 0,
    maskedValuePrefix: mask?.start ?? '',
    maskedValueSuffix: mask?.end ?? '',
  },
});

/** Some keys of one team, each with its last use. */
async function presentKeys({ lastUsed }: ApiKeys, keys: readonly ApiKey[]): Promise<KeyInfo[]> {
  const times = keys[0] && (await lastUsed?.ofTeam(keys[0].team.name));
  return keys.map((key) => presentKey(key, times?.get(key.id)));
}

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
      ctx.body = await presentKeys(keys, await keys.list(ctx.state.key, query.teamName));
    })
    .get('/api-keys/compatible', (ctx) => {
      ctx.body = { key: encodeKey(decodeKey(givenSecretOf(ctx))) };
    })
    .post('/api-keys', async (ctx) => {
      const { quota, ...wanted } = NewKey.parse(ctx.request.body);
      const { key, signal } = ctx.state;
      const made = await keys.create(key, { ...wanted, ...quota }, signal);
      ctx.body = { ...presentKey(made.key), key: encodeKey(made.secret) };
      ctx.status = 201;
    })
    .post('/api-keys/:id/rotate', async (ctx) => {
      const overlapMs = (Rotation.parse(ctx.request.body).overlapSeconds ?? 0) * 1000;
      const { key, secret } = await keys.rotate(ctx.state.key, ctx.params.id, overlapMs);
      const [shown] = await presentKeys(keys, [key]);
      ctx.body = { ...shown, key: encodeKey(secret) };
      ctx.status = 201;
    })
    .patch('/api-keys/:id', async (ctx) => {
      const { quota, ...named } = Change.parse(ctx.request.body);
      const change = { ...named, ...(quota === null ? { limits: [] } : quota) };
      [ctx.body] = await presentKeys(keys, [
        await keys.change(ctx.state.key, ctx.params.id, change),
      ]);
    })
    .delete('/api-keys/:id', async (ctx) => {
      await keys.remove(ctx.state.key, ctx.params.id);
      ctx.status = 204;
    });
