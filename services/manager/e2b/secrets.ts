import {
  NewSecret,
  SecretChange,
  type CallerSecrets,
  type SecretInfo,
} from '../../domain/caller-secrets.ts';
import { privateOwnersOf } from '../keys/api-key.ts';
import { pageBy, Paging, setNextToken } from './paging.ts';
import { newRouter } from './router.ts';

const presentSecret = ({ id, version, ...rest }: SecretInfo) => ({
  secretID: id,
  currentVersion: version,
  ...rest,
});

/**
 * A key's secrets, which its network rules name as `${e2b.secrets.<name>}`. No route gives a value
 * back.
 */
export const secretRoutes = ({ secrets }: { readonly secrets: CallerSecrets }) =>
  newRouter()
    .post('/secrets', async (ctx) => {
      const wanted = NewSecret.strict().parse(ctx.request.body);
      ctx.body = presentSecret(await secrets.create(ctx.state.key.id, wanted));
      ctx.status = 201;
    })
    .get('/secrets', async (ctx) => {
      const paging = Paging.parse(ctx.query);
      const { items, next } = pageBy(
        await secrets.list(privateOwnersOf(ctx.state.key)),
        // A page's token has an underscore between its two parts, so the ID may have none.
        ({ createdAt, id }) => [Date.parse(createdAt), id.replace('_', '-')],
        'asc',
        paging,
      );
      setNextToken(ctx, next);
      ctx.body = items.map(presentSecret);
    })
    .get('/secrets/:id', async (ctx) => {
      ctx.body = presentSecret(await secrets.get(privateOwnersOf(ctx.state.key), ctx.params.id));
    })
    .post('/secrets/:id', async (ctx) => {
      const change = SecretChange.strict().parse(ctx.request.body);
      ctx.body = presentSecret(
        await secrets.update(privateOwnersOf(ctx.state.key), ctx.params.id, change),
      );
    })
    .delete('/secrets/:id', async (ctx) => {
      await secrets.delete(privateOwnersOf(ctx.state.key), ctx.params.id);
      ctx.status = 204;
    });
