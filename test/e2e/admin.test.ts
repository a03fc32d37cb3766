import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { api } from '../support/api.ts';
import { createNamespace } from '../support/cluster.ts';
import { watchEvents } from '../support/server-sent.ts';
import { until } from '../support/until.ts';

const MIB = 2 ** 20;

describe("an operator's view of a team @long", () => {
  let team, key, sandbox;
  before(async () => {
    team = await createNamespace();
    key = (await api('POST', '/api-keys', { body: { name: 'hungry', teamName: team } })).body;
    sandbox = await Sandbox.create({ apiKey: key.key, timeoutMs: 300_000 });
  });
  after(async () => {
    await sandbox?.kill();
    if (key) await api('DELETE', `/api-keys/${key.id}`);
  });

  it("follows what a sandbox uses, by its node's count, until it is killed", async () => {
    const leave = new AbortController();
    const url = `${process.env.E2B_API_URL}/admin/sandboxes?team=${team}&sort=cpu&watch=true`;
    const { events } = await watchEvents(url, process.env.E2B_API_KEY, leave.signal);
    try {
      const inUse = () => events.at(-1)?.items[0]?.inUse ?? {};
      const idleBytes = await until(() => inUse().memoryBytes);
      const eat = `held=$(head -c ${64 * MIB} /dev/zero | tr '\\0' x); while :; do :; done`;
      await sandbox.commands.run(eat, { background: true });
      await until(() => inUse().cpuMillicores > 50 && inUse().memoryBytes > idleBytes + 24 * MIB);
      await until(() => inUse().diskBytes > 0);
      const [{ id, owner, limits }] = events.at(-1).items;
      expect([id, owner.name]).to.eql([sandbox.sandboxId, 'hungry']);
      expect(inUse().memoryBytes).to.be.below(limits.memoryBytes);
      expect(inUse().cpuMillicores).to.be.below(2 * limits.cpuMillicores);

      expect((await api('DELETE', `/admin/sandboxes/${id}`)).status).to.equal(204);
      await until(() => events.at(-1).total === 0);
    } finally {
      leave.abort();
    }
  });
});
