import { readFile } from 'node:fs/promises';
import { expect } from 'chai';
import { ALL_TRAFFIC, Sandbox, Template } from 'e2b';
import { ANNOTATION } from '../../crds/labels.ts';
import { NAMES } from '../../crds/names.ts';
import { buildImage } from '../../infra/local/index.ts';
import { SANDBOXES, TRAFFIC_POLICIES } from '../../services/domain/kinds.ts';
import { randomName } from '../../services/domain/sandbox/id.ts';
import { PODS } from '../../services/platform/kube/resources.ts';
import { api } from '../support/api.ts';
import { edit, kube, podOf, Pool, sandboxById } from '../support/cluster.ts';
import { readExample, resourceOf } from '../support/examples.ts';
import { isGone, reaches } from '../support/sandboxes.ts';
import { rejection, until } from '../support/until.ts';
import { example } from './example-jobs.ts';
import { create, forkOf, intoMember } from './memory/rig.ts';
import { policyOn } from './network-rig.ts';
import { startingConfig } from './rollout.ts';
import { sh } from './shell.ts';

const DISK_MIB = 300;
const S3_PORT = 8333;
const S3_KEYS = { AWS_ACCESS_KEY_ID: 'test', AWS_SECRET_ACCESS_KEY: randomName(20) };

/** Builds an image from the sandbox's own programs. Its last layer has a whiteout and an opaque folder. */
const BUILD = `mkdir -p app/root/bin app/root/remade; cd app
  for name in dash cat ls mkdir rm socat fallocate; do
    cp --parents -L /usr/bin/$name $(ldd /usr/bin/$name | grep -o '/[^ ]*') root
  done
  ln -s /usr/bin/dash root/bin/sh; touch root/removed root/remade/old
  cat >root/answer <<'END'; chmod +x root/answer
#!/bin/sh
printf 'HTTP/1.1 200 OK\\r\\nContent-Length: 6\\r\\n\\r\\n'; cat /remade/new; cat >/dev/null
END
  printf '%s\\n' 'FROM scratch' 'COPY root /' 'RUN rm -r /removed /remade; mkdir /remade; echo built >/remade/new' >Dockerfile
  podman build --tag app .`;

const WEB = 'socat TCP-LISTEN:80,fork,reuseaddr EXEC:/answer';

/** Runs a script as the usual user, and returns its output. */
async function run(sandbox: Sandbox, script: string) {
  const { stdout } = await sandbox.commands
    .run(`set -e\n${script}`, { timeoutMs: 0 })
    .catch(({ stderr, message }) => Promise.reject(new Error(`${message}: ${stderr}`)));
  return stdout.trim();
}

/** What a command of root's says as it fails. */
const refusalOf = (sandbox: Sandbox, command: string) =>
  sh(sandbox, `if (${command}) 2>&1; then echo It worked; fi`);

const metadataOf = async (sandbox: Sandbox) => (await sandbox.getInfo()).metadata;

/** Starts a function of hang.py, and waits until it hangs. */
async function hang(sandbox: Sandbox, call: string) {
  const script = await readFile(new URL('containers/hang.py', import.meta.url), 'utf8');
  await sandbox.files.write('hang.py', script);
  await run(
    sandbox,
    `rm -f hung; python3 hang.py ${call} >hung 2>&1 &\nuntil [ -s hung ]; do sleep 0.1; done`,
  );
  expect(await run(sandbox, 'cat hung')).to.equal('hung');
}

describe('a pool with the option `containers` @long', () => {
  const name = `containers-${randomName(6)}`;
  const metadata = { namespace: 'default', name };
  let pool: Pool, sandbox: Sandbox, s3, policy;

  before(async function () {
    this.timeout(600_000);
    const server = {
      name: 's3',
      image: startingConfig().state.bundled.image,
      command: [
        'weed',
        'server',
        '-dir=/tmp',
        '-master.peers=none',
        '-master.telemetry=false',
        '-s3',
      ],
      env: Object.entries(S3_KEYS).map(([name, value]) => ({ name, value })),
      startupProbe: { tcpSocket: { port: S3_PORT }, periodSeconds: 1, failureThreshold: 300 },
    };
    const spec = { containers: [server], terminationGracePeriodSeconds: 0 };
    s3 = await kube.create(PODS, { metadata, spec });

    const image = await buildImage({ context: example('containers') });
    const [set] = await readExample('../containers/pool.yaml', { namespace: 'default', image });
    set.spec.template.spec.containers[0].resources.limits['ephemeral-storage'] = `${DISK_MIB}Mi`;
    await kube.create(resourceOf(set), { ...set, metadata });
    pool = new Pool(metadata);
    await pool.full();
    sandbox = await create(name, { envs: S3_KEYS });
    s3 = await until(async () => {
      const pod = await kube.get(PODS, `default/${name}`);
      return pod.status.containerStatuses?.[0].started && pod;
    });
  });
  after(async () => {
    await pool?.remove();
    await kube.delete(PODS, s3, { evenIfChanged: true });
    if (policy) await kube.delete(TRAFFIC_POLICIES, policy, { evenIfChanged: true });
  });

  it('keeps the memory of a sandbox that has no container and no mount', async () => {
    const pid = await run(sandbox, 'sleep 600 >/dev/null 2>&1 & echo $!');
    const fork = await intoMember(pool, () => forkOf(sandbox));
    expect(await run(fork, `cat /proc/${pid}/comm`)).to.equal('sleep');
    await fork.kill();
  });

  it('builds an image, and runs it with a port that the gateway reaches', async () => {
    await run(sandbox, BUILD);
    await run(sandbox, `sudo docker run --detach --name web --publish 8080:80 app ${WEB}`);
    const headers = { 'e2b-sandbox-id': sandbox.sandboxId, 'e2b-sandbox-port': '8080' };
    const reply = await until(() =>
      fetch(process.env.E2B_SANDBOX_URL!, { headers }).then((each) => each.ok && each),
    );
    expect(await reply.text()).to.equal('built\n');
  });

  it('lets containers find each other on a network of their own', async () => {
    const script = `podman network create own >/dev/null
      podman run --detach --name peer --network own app ${WEB} >/dev/null
      echo | podman run --rm --privileged --interactive --network own app socat -t5 - TCP:peer:80,retry=20
      podman rm --force --time 0 peer >/dev/null`;
    expect(await run(sandbox, script)).to.include('built');
  });

  it("holds containers to the sandbox's firewall", async () => {
    const dial = `podman run --rm app socat /dev/null TCP:${s3.status.podIP}:${S3_PORT} && echo open || echo closed`;
    expect(await run(sandbox, dial)).to.equal('closed');
    const rules = [{ action: 'allow', to: [{ cidr: s3.status.podIP }] }];
    policy = await policyOn(await sandboxById(sandbox.sandboxId), { egress: { rules } });
    expect(await run(sandbox, dial)).to.equal('open');
    await sandbox.updateNetwork({ denyOut: [ALL_TRAFFIC] });
    expect(await run(sandbox, dial)).to.equal('closed');
    await sandbox.updateNetwork({});
  });

  it("gives root no power over the pod's network, cgroups or runtime, in whatever namespaces", async () => {
    const nested = (command: string) =>
      `unshare --user --map-root-user --mount --cgroup sh -ec '${command}'`;
    const raw = 'python3 -c "from socket import *; socket(AF_INET, SOCK_RAW, 1)"';
    const cgroups =
      'mount -t cgroup -o pids none /tmp || mount -t cgroup2 none /tmp; echo max >/tmp/pids.max';
    // A namespace that no longer has the sandbox's mounts could else remove their mount points.
    const removal = (path: string) =>
      `exec 7</; unshare --user --map-root-user --mount python3 -c "import ctypes, os; ctypes.CDLL(None).umount2(b'/', 2); os.rmdir('${path}', dir_fd=7)"`;
    for (const command of [
      ...['nft flush ruleset', raw, 'echo 1 >/proc/sys/net/ipv4/ip_forward'].flatMap((each) => [
        each,
        nested(each),
      ]),
      'echo 999 >/proc/sys/user/max_user_namespaces',
      nested(cgroups),
      nested('mount -o remount,bind,rw /mnt/envd'),
      ...['mnt/envd', 'proc'].map(removal),
    ]) {
      expect(await refusalOf(sandbox, command), command)
        .to.match(/not permitted|permission denied/i)
        .and.not.include('It worked');
    }
    const { spec } = await podOf(sandbox.sandboxId);
    expect(spec.hostUsers).to.equal(false);
    expect(spec.containers[0].securityContext).to.eql({
      capabilities: { drop: ['NET_RAW'] },
      seccompProfile: { type: 'Localhost', localhostProfile: NAMES.containersProfile },
      appArmorProfile: { type: 'Unconfined' },
    });
  });

  it('mounts FUSE only on a folder that the caller may write, and unmounts nothing else', async () => {
    for (const [command, cause] of [
      ['_FUSE_COMMFD=0 fusermount3 /mnt', 'no mount may cover this, or lie within it: /mnt/envd'],
      ['_FUSE_COMMFD=0 fusermount3 /dev/shm', 'or lie within it: /dev'],
      ['sudo -u user _FUSE_COMMFD=0 fusermount3 /etc', 'you may not write to the mount point'],
      ['_FUSE_COMMFD=0 fusermount3 -o fd=0 /opt', 'unknown option: fd'],
      ['fusermount3 -uz /mnt/envd', 'no FUSE filesystem is mounted there'],
    ]) {
      expect(await refusalOf(sandbox, command)).to.include(cause);
    }
  });

  it('keeps images, containers and volumes in a fork, and says why not the memory', async () => {
    await run(
      sandbox,
      `podman run --rm --volume data:/data:U --user 70 app sh -c 'echo kept >/data/file'
      podman exec web sh -c 'echo changed >/remade/new'`,
    );
    const script = `podman run --rm --volume data:/data app sh -c 'ls /remade /removed; cat /data/file; ls -n /data' 2>/dev/null
      podman start web >/dev/null; podman exec web cat /remade/new`;
    const kept = /^\/remade:\nnew\nkept\n.*\n\S+ 1 70 .* file\nchanged$/;
    const fork = await forkOf(sandbox);
    expect((await metadataOf(fork))['sandbar.dev/memory-lost-message']).to.include(
      'belongs to a container',
    );
    expect(await run(fork, script)).to.match(kept);

    await run(
      fork,
      'podman stop --time 0 web; while pgrep --exact "conmon|pasta.*"; do sleep 0.1; done',
    );
    expect((await rejection(fork.createSnapshot({ mode: 'full' }))).message).to.include(
      'podman system migrate',
    );
    await run(fork, 'podman system migrate');
    const withMemory = await intoMember(pool, () => forkOf(fork));
    expect(await metadataOf(withMemory)).not.to.have.property('sandbar.dev/memory-lost');
    expect(await run(withMemory, script)).to.match(kept);
    await Promise.all([fork.kill(), withMemory.kill()]);
  });

  it('passes the option on to a template that is built from it', async () => {
    const steps = Template()
      .fromTemplate(name)
      .runCmd('podman volume create built', { user: 'root' });
    await Template.build(steps, `${name}-built`);
    try {
      const built = await create(`${name}-built`);
      expect(await run(built, 'podman volume ls --quiet')).to.equal('built');
      await built.kill();
    } finally {
      await api('DELETE', `/templates/${name}-built`);
    }
  });

  it('mounts a bucket with rclone, also after a resize, and shows it to a container', async () => {
    const object = await sandboxById(sandbox.sandboxId);
    const { template } = object.spec;
    template.spec.containers[0].resources.limits.memory = '3Gi';
    await reaches(
      await edit(SANDBOXES, object, { spec: { template } }),
      'InplaceUpdate',
      'Succeeded',
    );

    const script = `export RCLONE_S3_PROVIDER=Other RCLONE_S3_ENV_AUTH=true RCLONE_S3_ENDPOINT=http://${s3.status.podIP}:${S3_PORT}
      rclone mkdir :s3:bucket; mkdir bucket; echo stored | rclone rcat :s3:bucket/first; echo unread | rclone rcat :s3:bucket/second
      rclone mount :s3:bucket bucket --daemon --allow-other
      podman run --rm --volume ./bucket:/bucket app sh -c 'cat /bucket/first >/bucket/copy'
      rclone cat :s3:bucket/copy`;
    expect(await run(sandbox, script)).to.equal('stored');
    expect(await sandbox.files.read('bucket/first')).to.equal('stored\n');
    expect((await rejection(sandbox.createSnapshot({ mode: 'full' }))).message).to.include(
      'it has a FUSE mount',
    );

    await sandbox.pause();
    await sandbox.connect();
    expect(await run(sandbox, 'podman exec web ls /remade; cat bucket/copy')).to.equal(
      'new\nstored',
    );
  });

  it('is saved while a hung mount keeps one of its files locked, by aborting that mount', async () => {
    await hang(
      sandbox,
      'locked_file bucket/second $(pgrep --exact rclone) /var/lib/containers/locked',
    );
    const fork = await forkOf(sandbox);
    expect(await run(fork, 'stat -c %s /var/lib/containers/locked; ls bucket')).to.equal(
      `${2 ** 20}`,
    );
    await fork.kill();
    expect(await refusalOf(sandbox, 'ls ~user/bucket')).to.include('not connected');
  });

  it("is paused for its containers' disk use, and ends when killed, with a FUSE server that waits for itself", async () => {
    await hang(sandbox, 'own_mount $(mktemp --directory)');
    // The pause may come before the answer.
    void run(sandbox, `podman exec web fallocate --length ${2 * DISK_MIB}M /big`).catch(() => {});
    await until(
      async () => (await metadataOf(sandbox))['sandbar.dev/pause-depth'] === 'Frozen',
      60_000,
    );
    expect(await metadataOf(sandbox)).to.include({ 'sandbar.dev/pause-reason': 'disk_limit' });

    const pod = await podOf(sandbox.sandboxId);
    await sandbox.kill();
    await isGone(PODS, pod);
  });

  it("is not to be had by a create's metadata", async () => {
    const call = Sandbox.create({ metadata: { [ANNOTATION.containers]: 'true' } });
    expect((await rejection(call)).message).to.include(ANNOTATION.containers);
  });
});
