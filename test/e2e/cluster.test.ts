import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { run } from '../../infra/local/host/command.ts';
import { buildImage, env, kubectl, onNode, viaDomain } from '../../infra/local/index.ts';

describe('the embedded cluster', () => {
  it('listens on loopback only', async () => {
    const { E2B_API_URL, E2B_SANDBOX_URL, E2B_DOMAIN } = await env();
    const api = await kubectl(['config', 'view', '-ojsonpath={.clusters[0].cluster.server}']);
    const sockets = await run(['cat', '/proc/net/tcp']);
    for (const url of [E2B_API_URL, E2B_SANDBOX_URL, `https://${E2B_DOMAIN}`, api]) {
      const port = Number(new URL(url).port).toString(16).toUpperCase().padStart(4, '0');
      const listeners = sockets.matchAll(new RegExp(`(\\w+):${port} \\S+ 0A`, 'g'));
      expect(
        [...listeners].map(([, address]) => address),
        url,
      ).to.eql(['0100007F']);
    }
  });

  it("lists its Services' protocols by name, which kube-proxy needs to keep them at a resync", async () => {
    const listed = await onNode([
      'nft',
      '--json',
      'list',
      'map',
      'ip',
      'kube-proxy',
      'service-ips',
    ]);
    expect(listed).to.include('["10.96.0.1", "tcp", 443]');
  });

  it('has no route out when it is offline', async () => {
    const routes: { dst: string }[] = JSON.parse(await onNode(['ip', '-json', 'route']));
    expect(routes.map(({ dst }) => dst))
      .to.include('10.96.0.0/16')
      .and.not.include('default');
  });

  it('enforces RBAC', async () => {
    const listing = kubectl(['get', 'secrets', '--as=system:serviceaccount:default:default']);
    expect(await listing.catch(String)).to.contain('Forbidden');
  });

  it('builds a Dockerfile on its base images, and runs it with cluster DNS @long', async () => {
    const context = await mkdtemp(path.join(tmpdir(), "it's a, context: "));
    const dockerfile =
      'ARG DEBIAN_IMAGE\nFROM ${DEBIAN_IMAGE}\nCMD ["getent", "hosts", "kubernetes"]';
    await writeFile(path.join(context, 'Dockerfile'), dockerfile);
    const image = await buildImage({ context }).finally(() => rm(context, { recursive: true }));

    const pod = `dns-${Date.now()}`;
    await kubectl(['run', pod, `--image=${image}`, '--restart=Never']);
    try {
      await kubectl(['wait', `pod/${pod}`, '--for=jsonpath={.status.phase}=Succeeded']);
      expect(await kubectl(['logs', pod])).to.contain('kubernetes.default.svc.cluster.local');
    } finally {
      await kubectl(['delete', 'pod', pod, '--wait=false']);
    }
  });

  it('serves an SDK that has only the domain, the key and the CA', async () => {
    const client = `
      import { Sandbox } from 'e2b';
      const sandbox = await Sandbox.create();
      try {
        await sandbox.files.write('index.html', 'over TLS');
        await sandbox.commands.run('python3 -m http.server 8000', { background: true });
        await sandbox.commands.run('until curl -s localhost:8000; do sleep 0.05; done');
        const page = await fetch('https://' + sandbox.getHost(8000));
        console.log(JSON.stringify([process.env.E2B_API_URL, await page.text()]));
      } finally {
        await sandbox.kill();
      }`;
    const output = await viaDomain([process.execPath, '--input-type=module', '--eval', client]);
    expect(JSON.parse(output)).to.eql([null, 'over TLS']);
  });
});

describe('the base image', () => {
  let sandbox: Sandbox;
  before(async () => void (sandbox = await Sandbox.create('base')));
  after(() => sandbox?.kill());
  const output = async (command: string) => (await sandbox.commands.run(command)).stdout.trim();

  it('has `user` at home, with sudo', async () => {
    expect(await output('echo $(whoami) $PWD $(sudo whoami)')).to.equal('user /home/user root');
  });

  it('has the usual tools', async () => {
    await output('python -V && python3 -V && node -v && curl -V && pgrep -V');
    await output('test -x "$(git --exec-path)/git-daemon"');
    await output('which file g++ gh gpg ip jq make patch ping socat ssh unzip wget xz yarn zip');
    await output("echo '#include <Python.h>' | gcc -E $(python3-config --includes) - >/dev/null");
  });

  it('lets `user` install with pip and npm @long', async () => {
    await sandbox.files.write([
      { path: 'w/hi.py', data: 'def main(): print("from pip")' },
      { path: 'w/hi-1.dist-info/METADATA', data: 'Metadata-Version: 2.1\nName: hi\nVersion: 1' },
      { path: 'w/hi-1.dist-info/WHEEL', data: 'Wheel-Version: 1.0\nRoot-Is-Purelib: true' },
      { path: 'w/hi-1.dist-info/RECORD', data: '' },
      { path: 'w/hi-1.dist-info/entry_points.txt', data: '[console_scripts]\nhi = hi:main' },
      { path: 'n/package.json', data: '{"name": "ho", "version": "1.0.0", "bin": "ho.js"}' },
      { path: 'n/ho.js', data: '#!/usr/bin/env node\nconsole.log("from npm")' },
    ]);
    await output('python -m zipfile -c hi-1-py3-none-any.whl w/* && pip install --no-index *.whl');
    await output('npm install --global --offline ./n');
    expect(await output('hi && ho')).to.equal('from pip\nfrom npm');
  });
});
