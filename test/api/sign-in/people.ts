// What the manager makes of the provider's tokens.
import { expect } from 'chai';
import { generateKeyPair, UnsecuredJWT, decodeJwt } from 'jose';
import { RECORD_LABEL } from '../../../crds/labels.ts';
import { teamNamed } from '../../../services/manager/keys/api-key.ts';
import { reconcileDeletedKeys } from '../../../services/manager/keys/inheritance.ts';
import { beginResume } from '../../../services/manager/use-cases/pause.ts';
import { CONFIG_MAPS } from '../../../services/platform/kube/resources.ts';
import { kube } from '../../support/cluster.ts';
import { until } from '../../support/until.ts';

export function describePeople(rig) {
  const bearing = (token, headers) => ({
    key: '',
    headers: { authorization: `Bearer ${token}`, ...headers },
  });
  const as = async (name, groups, claims?, headers?) =>
    bearing(await rig.provider.tokenFor(name, groups, claims), headers);
  const get = (path, caller) => rig.manager.call('GET', path, caller);
  const me = (caller) => get('/team/me', caller);
  const recordsOfPeople = async () => {
    const scope = {
      namespace: rig.manager.env.SYSTEM_NAMESPACE,
      labelSelector: RECORD_LABEL.person,
    };
    return (await kube.list(CONFIG_MAPS, scope)).items;
  };

  describe("a person's bearer token", () => {
    it('acts in the first of its teams, or in the one that X-Team-ID names', async () => {
      const groups = ['ops', 'unmapped', 'dev'];
      const first = (await me(await as('ada', groups))).body;
      expect(first).to.deep.include({
        kind: 'person',
        name: 'ada@example.test',
        team: teamNamed(rig.team),
        teams: [teamNamed(rig.team), teamNamed('admin')],
        isAdmin: false,
      });
      for (const named of Object.values(teamNamed('admin'))) {
        const { body } = await me(await as('ada', groups, {}, { 'x-team-id': named }));
        expect(body.isAdmin).to.equal(true);
        expect(body.id).not.to.equal(first.id);
      }
      const refused = await me(await as('ada', groups, {}, { 'x-team-id': rig.otherTeam }));
      expect(refused.body).to.include({ code: 403, error_code: 'not_in_team' });
    });

    it('is refused with the reason if its person is in no team', async () => {
      expect((await me(await as('eve', ['sales', 'admin']))).body).to.include({
        code: 403,
        message: 'eve@example.test is in no team: oidc.teams names none of the groups sales, admin',
      });
      expect((await me(await as('eve', undefined))).body.message).to.include('has no groups');
    });

    it("must be the provider's, for us, and current", async () => {
      const { privateKey } = await generateKeyPair('ES256');
      const { tokenFor } = rig.provider;
      const good = await tokenFor('ada', 'dev', { aud: 'scripts' });
      expect((await me(bearing(good))).status).to.equal(200);
      for (const [token, words] of [
        [await tokenFor('ada', ['dev'], { iss: 'https://other.test' }), '"iss"'],
        [await tokenFor('ada', ['dev'], { aud: 'another-app' }), '"aud"'],
        [await tokenFor('ada', ['dev'], { exp: undefined }), '"exp"'],
        [await tokenFor('ada', ['dev'], { sub: 7 }), '"sub"'],
        [await tokenFor('ada', ['dev'], { exp: 1 }), 'has expired'],
        [await tokenFor('ada', ['dev'], {}, privateKey), 'signature'],
        [new UnsecuredJWT(decodeJwt(good)).encode(), '"alg"'],
      ]) {
        const { status, body } = await me(bearing(token));
        expect([status, body.message.includes(words)], body.message).to.eql([401, true]);
        expect(body.error_code === 'token_expired').to.equal(words === 'has expired');
      }
    });

    it('works while the provider is down, and one with a new key is put off, not refused', async () => {
      const { privateKey } = await generateKeyPair('ES256');
      await me(await as('ada', ['dev']));
      rig.provider.isDown = true;
      expect((await me(await as('bob', ['dev']))).status).to.equal(200);
      const newer = await rig.provider.tokenFor('ada', ['dev'], {}, privateKey, 'second');
      expect((await me(bearing(newer))).status).to.equal(503);
    });

    it('works where an SDK puts its API key', async () => {
      const { key } = (await get('/api-keys/compatible', await as('ada', ['dev']))).body;
      expect((await me({ key })).body.name).to.equal('ada@example.test');
    });

    it('causes no write while its person only looks', async () => {
      expect((await get('/v2/sandboxes', await as('reader', ['dev']))).status).to.equal(200);
      expect(JSON.stringify(await recordsOfPeople())).not.to.include('reader');
    });
  });

  describe('what a person creates', () => {
    let ada, adaId, key, adas, keys;
    const listed = async (caller) =>
      (await get('/v2/sandboxes', caller)).body.map(({ sandboxID }) => sandboxID);

    const secretsOf = async (caller) =>
      (await get('/secrets', caller)).body.map(({ name }) => name);

    before(async () => {
      const { manager, pool, team } = rig;
      [ada, key] = [await as('ada', ['dev']), await manager.newKey(team)];
      adaId = (await me(ada)).body.id;
      const made = await Promise.all([ada, key].map((caller) => manager.create(pool, {}, caller)));
      [adas, keys] = made.map(({ body }) => body.sandboxID);
      await manager.call('POST', `/sandboxes/${keys}/snapshots`, { key: key.key, body: {} });
      await manager.call('POST', '/secrets', { ...ada, body: { name: 'adas', value: 'hush' } });
      const body = { name: 'keys', value: 'hush' };
      await manager.call('POST', '/secrets', { key: key.key, body });
    });

    it("is seen by the team's people, with all that its keys made, and by nobody else", async () => {
      const bob = await as('bob', ['dev']);
      await until(async () => expect(await listed(bob)).to.have.members([adas, keys]));
      await until(async () => (await get('/snapshots', bob)).body.length === 1);
      expect([await secretsOf(ada), await secretsOf(bob)]).to.eql([['adas'], []]);
      expect(await listed(key)).to.eql([keys]);
      expect(await listed(await as('ada', ['other']))).to.eql([]);
    });

    it('has the person as its owner, by name', async () => {
      const { body } = await get(`/admin/sandboxes/${adas}`);
      expect(body.owner).to.eql({ id: adaId, name: 'ada@example.test' });
    });

    it("does not pass to the team as a deleted key's, and can be woken", async () => {
      const { deps } = rig.manager;
      await reconcileDeletedKeys(deps.keys, deps, Date.now());
      expect(deps.keys.deleted.all().map(({ id }) => id)).not.to.include(adaId);
      await beginResume(deps, { id: adas, owner: adaId });
    });

    it('gives the person no secret that would outlast the token', async () => {
      for (const caller of [ada, {}]) {
        const reply = await rig.manager.call('POST', `/api-keys/${adaId}/rotate`, caller);
        expect(reply.status).to.equal(404);
      }
    });

    it("passes to the team's keys when an admin removes the person", async () => {
      const remove = (caller) => rig.manager.call('DELETE', `/api-keys/${adaId}`, caller);
      expect([(await remove(key)).status, (await remove({})).status]).to.eql([404, 204]);
      expect(await listed(key)).to.have.members([adas, keys]);
      expect(await secretsOf(key)).to.have.members(['adas', 'keys']);
      expect(await listed(ada)).to.have.members([adas, keys]);
    });
  });
}
