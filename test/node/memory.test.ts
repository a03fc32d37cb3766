import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { ANNOTATION } from '../../crds/labels.ts';
import { kubectl } from '../../infra/local/index.ts';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { isFinished, isReady } from '../../services/domain/sandbox/lifecycle.ts';
import { sh } from '../e2e/shell.ts';
import { edit, podOf, sandboxById } from '../support/cluster.ts';
import { hasEvent } from '../support/sandboxes.ts';
import { killsOneByOne, losesOnlyTheCommand, memoryOf } from './out-of-memory.ts';
import { containerIdOf, guestSandboxes, onGuest, patiently } from './rig.ts';

const LIMIT_MIB = 128;
const RESIZED_MIB = 192;

describe('a command over the memory limit', () => {
  const newSandbox = guestSandboxes();
  let sandbox: Sandbox;

  before(async () => {
    sandbox = await newSandbox({ resources: memoryOf(LIMIT_MIB) });
  });

  it('dies alone, and its caller and the events say why', async () => {
    await losesOnlyTheCommand(sandbox, LIMIT_MIB);
    expect(await sh(sandbox, 'cat /sys/fs/cgroup/memory.events')).to.match(/^oom_kill 1$/m);
    await hasEvent(await sandboxById(sandbox.sandboxId), 'OutOfMemory');
  });

  it('dies alone after a resize, with which the kubelet asks again that all die', async () => {
    const { metadata } = await podOf(sandbox.sandboxId);
    const containers = [{ name: 'main', resources: memoryOf(RESIZED_MIB) }];
    await kubectl([
      'patch',
      `pod/${metadata.name}`,
      `--namespace=${metadata.namespace}`,
      '--subresource=resize',
      `--patch=${JSON.stringify({ spec: { containers } })}`,
    ]);
    await patiently(async () => {
      const [status] = (await podOf(sandbox.sandboxId)).status.containerStatuses;
      return status.resources.limits.memory === `${RESIZED_MIB}Mi`;
    });
    await killsOneByOne(sandbox);
    await losesOnlyTheCommand(sandbox, RESIZED_MIB);
    expect(await sh(sandbox, 'grep MemTotal /proc/meminfo')).to.include(
      ` ${RESIZED_MIB * 1024} kB`,
    );
  });

  it('dies alone in a container that was restarted', async () => {
    const object = await sandboxById(sandbox.sandboxId);
    const old = object.status.podInfo.containerID;
    await edit(SANDBOXES, object, { metadata: { annotations: { [ANNOTATION.restart]: old } } });
    await patiently(async () => {
      const current = await sandboxById(sandbox.sandboxId);
      if (isFinished(current)) throw new Error(`It ended: ${JSON.stringify(current.status)}`);
      return current.status.podInfo.containerID !== old && isReady(current);
    });
    await losesOnlyTheCommand(sandbox, RESIZED_MIB);
  });

  it('dies alone where systemd was told to end the whole container, as newer runc tells it', async () => {
    const strict = await newSandbox({
      resources: memoryOf(LIMIT_MIB),
      annotations: { 'org.systemd.property.OOMPolicy': "'kill'" },
    });
    const scope = `cri-containerd-${await containerIdOf(strict)}.scope`;
    expect(await onGuest(`systemctl show --value --property=OOMPolicy ${scope}`)).to.equal('kill');
    await losesOnlyTheCommand(strict, LIMIT_MIB);
    await onGuest('systemctl daemon-reload');
    await killsOneByOne(strict);
    await losesOnlyTheCommand(strict, LIMIT_MIB);

    await strict.kill();
    await patiently(
      async () => !(await onGuest('systemctl list-units --all --type=scope')).includes(scope),
    );
  });
});
