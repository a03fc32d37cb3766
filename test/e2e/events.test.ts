import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { ANNOTATION } from '../../crds/labels.ts';
import { PODS } from '../../services/platform/kube/resources.ts';
import { api } from '../support/api.ts';
import { edit, podOf, sandboxById, temporaryPools } from '../support/cluster.ts';
import { evict } from '../support/evict.ts';
import { until } from '../support/until.ts';
import { baseImage } from './images.ts';
import { output } from './runtime-client.ts';

const MEMORY_MIB = 128;
const MEMORY_LIMIT =
  'cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null; true';
// The container's own command, since cgroup v1 kills only the process that is largest.
const GREEDY = `until [ -e /tmp/go ]; do sleep 0.1; done; exec python3 -c "b'x' * (${2 * MEMORY_MIB} << 20)"`;

describe('the end of a real sandbox', () => {
  const newPool = temporaryPools();

  it('can be read by its owner after the Sandbox is gone', async () => {
    const resources = { limits: { memory: `${MEMORY_MIB}Mi` } };
    const container = { image: await baseImage(), command: ['sh', '-c', GREEDY], resources };
    const pool = await newPool({ replicas: 0, container });
    const ends = {
      request: [/killed/, (sandbox) => sandbox.kill()],
      timeout: [/timed out/, (sandbox) => sandbox.setTimeout(1000)],
      out_of_memory: [
        /ran out of memory/,
        async (sandbox) => {
          expect(await output(sandbox, MEMORY_LIMIT)).to.equal(`${MEMORY_MIB * 2 ** 20}`);
          await sandbox.commands.run('sleep 0.2; touch /tmp/go', { background: true });
        },
      ],
      evicted: [
        /Eviction/,
        async ({ sandboxId }) => {
          // A guarded sandbox would be paused instead.
          const metadata = { annotations: { [ANNOTATION.unguarded]: 'true' } };
          const pod = await edit(PODS, await podOf(sandboxId), { metadata });
          // The webhook asks for another try when its write to the pod meets someone else's.
          await until(() =>
            evict(pod).then(
              () => true,
              (error) => (error.status === 429 ? false : Promise.reject(error)),
            ),
          );
        },
      ],
    };
    await Promise.all(
      Object.entries(ends).map(async ([reason, [words, end]]) => {
        const sandbox = await Sandbox.create(pool.name);
        const path = `/events/sandboxes/${sandbox.sandboxId}?types=sandbox.lifecycle.killed`;
        const killed = async () => (await api('GET', path)).body;
        await end(sandbox);
        await until(async () => (await killed()).length > 0);
        await sandbox.kill();
        await until(async () => !(await sandboxById(sandbox.sandboxId)));

        const [{ eventData }, ...more] = await until(async () => {
          const events = await killed();
          return events.length > 0 && events;
        });
        expect([eventData.kill_reason, more]).to.eql([reason, []]);
        expect(eventData.kill_message).to.match(words);
        const says = async () => (await api('GET', `/sandboxes/${sandbox.sandboxId}`)).body.message;
        await until(async () => words.test(await says()));
      }),
    );
  });
});
