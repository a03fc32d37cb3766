import { expect } from 'chai';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { inUseByNode } from '../../../services/manager/views/in-use.ts';
import { SandboxList } from '../../../services/manager/views/sandbox-list.ts';
import { Cache } from '../../../services/platform/kube/cache.ts';
import { aClaimed, aMember, aPool, NOW, testKeyring } from '../../support/objects.ts';

const ADMIN = { name: 'admin' };
const QUERY = { words: [], states: [], sort: 'start', order: 'desc', limit: 50 };

function aSandbox(i, { owner = 'key-a', node = 'fast', metadata = {}, at = NOW } = {}) {
  const sandbox = aClaimed({ owner, metadata }, { id: `s${i}`, at });
  sandbox.status.podInfo = { podUID: `pod-${i}`, nodeName: node };
  return sandbox;
}

/** A list whose node `fast` has `pods` in use, and whose other nodes never answer. */
function listOf(objects, pods = {}) {
  const sandboxes = new Cache();
  for (const { metadata } of objects) metadata.resourceVersion = '1';
  sandboxes.refill(objects, '1');
  const asked = [];
  const inUse = inUseByNode({
    callNode: (node) => (asked.push(node), node === 'fast' ? { pods } : new Promise(() => {})),
  });
  const keys = { get: async (id) => ({ name: { 'key-a': 'Alice', 'key-b': 'Bob' }[id] }) };
  const list = new SandboxList({ sandboxes, keyring: testKeyring, inUse, keys });
  const page = (query = {}, scope = ADMIN) => list.page(scope, { ...QUERY, ...query });
  const ids = async (query?, scope?) => (await page(query, scope)).items.map(({ id }) => id);
  return { page, ids, asked };
}

describe('the list of sandboxes', () => {
  it('gives each sandbox once and in order, whatever the sort and the size of a page', async () => {
    const amountOf = (i) => (i % 7 === 0 ? undefined : (i * 37) % 11);
    const startOf = (i) => NOW + ((i * 13) % 5);
    const numbers = Array.from({ length: 40 }, (_, i) => i + 10);
    const { page } = listOf(
      numbers.map((i) => aSandbox(i, { at: startOf(i) })),
      Object.fromEntries(numbers.map((i) => [`pod-${i}`, { memoryBytes: amountOf(i) }])),
    );
    for (const [sort, valueOf] of Object.entries({ start: startOf, memory: amountOf })) {
      for (const [order, sign] of Object.entries({ asc: 1, desc: -1 })) {
        const rankOf = (i) => (valueOf(i) === undefined ? 1e15 : sign * valueOf(i));
        const expected = numbers.toSorted((a, b) => rankOf(a) - rankOf(b)).map((i) => `s${i}`);
        for (const limit of [1, 7, 40]) {
          const ids = [];
          let after;
          do {
            const { items, total, next } = await page({ sort, order, limit, after });
            expect(total).to.equal(40);
            ids.push(...items.map(({ id }) => id));
            after = next && [Number(next.split('_')[0]), next.split('_')[1]];
          } while (after);
          expect(ids, `${sort} ${order} ${limit}`).to.eql(expected);
        }
      }
    }
  });

  it("filters by words, by an owner's name and by scope, and never has a pool's member", async () => {
    const { ids } = listOf([
      aSandbox(1, { metadata: { job: 'Nightly' } }),
      aSandbox(2, { owner: 'key-b', metadata: { job: 'Nightly' } }),
      aSandbox(3, { owner: 'key-b' }),
      aMember(aPool()),
    ]);
    expect(await ids({ words: ['job=night', 'bob'] })).to.eql(['s2']);
    expect(await ids({ owner: 'Alice' })).to.eql(['s1']);
    expect(await ids({ owner: 'key-b' })).to.eql(['s2', 's3']);
    expect(await ids({}, { name: 'team', owners: ['key-a'] })).to.eql(['s1']);
    expect(await ids({}, { name: 'admin', team: 'other' })).to.eql([]);
    expect(await ids({ states: ['paused'] })).to.eql([]);
    expect(await ids()).to.eql(['s1', 's2', 's3']);
  });

  it('asks each node once for all callers, and leaves blanks for one that does not answer', async () => {
    const sandboxes = [aSandbox(1, { node: 'dead' }), aSandbox(2), aSandbox(3)];
    const { page, asked } = listOf(sandboxes, { 'pod-3': { cpuMillicores: 9 } });
    expect(asked).to.eql([]);
    const [{ items }] = await Promise.all([page({ sort: 'cpu' }), page()]);
    expect(items.map(({ inUse }) => inUse)).to.eql([{ cpuMillicores: 9 }, {}, {}]);
    expect(asked.filter((node) => node === 'dead')).to.have.length(1);
  });

  it("survives a Sandbox with odd fields, and bounds a row's metadata", async () => {
    const odd = aSandbox(1, { metadata: { big: 'x'.repeat(5000), small: 'kept' } });
    odd.spec.template = {
      metadata: { annotations: { [ANNOTATION.templateId]: { toString: 1 } } },
      spec: { containers: [{ resources: { limits: { cpu: { toString: 1 }, memory: 'much' } } }] },
    };
    const [row] = JSON.parse(JSON.stringify((await listOf([odd]).page()).items));
    expect(row).to.deep.include({ template: '', limits: {}, hasMoreMetadata: true });
    expect(row.metadata).to.eql({ small: 'kept' });
  });

  it("does not show a Sandbox under an ID that it copied from another's", async () => {
    const real = aClaimed();
    const copy = aClaimed();
    const id = real.metadata.labels[LABEL.sandboxId];
    copy.metadata.labels[LABEL.sandboxId] = id;
    expect(await listOf([real, copy]).ids()).to.have.members([id, `team--${copy.metadata.name}`]);
  });
});
