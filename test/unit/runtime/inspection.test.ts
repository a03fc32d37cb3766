import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect } from 'chai';
import fc from 'fast-check';
import { listPorts, parseListeners } from '../../../services/runtime/inspection/ports.ts';
import {
  parseProcessUse,
  ProcessMonitor,
  signalProcess,
} from '../../../services/runtime/inspection/processes.ts';
import { until } from '../../support/until.ts';

describe("a sandbox's processes", () => {
  it('are parsed whatever their names', () => {
    const property = fc.property(fc.string({ unit: fc.constantFrom(...') (9\nZ') }), (name) => {
      const stat = `7 (${name}) S 1 7 7 0 -1 0 0 0 0 0 30 12 5 5 20 0 1 0 9001 0 0`;
      expect(parseProcessUse(stat, 'Uid:\t0\t1000\t0\t0\nVmRSS:\t  12 kB\n')).to.eql({
        pid: 7,
        parent: 1,
        name,
        uid: 1000,
        startTicks: 9001,
        cpuTicks: 42,
        memoryBytes: 12_288,
      });
    });
    fc.assert(property, { seed: 49983 });
  });

  it('are listed with their use, and signalled only as the process that was listed', async () => {
    const child = spawn('sh', ['-c', 'while :; do :; done', 'busy one']);
    try {
      const monitor = new ProcessMonitor();
      const { pid, startTicks } = await until(async () => {
        const row = (await monitor.list()).items.find((each) => each.pid === child.pid);
        expect(row).to.include({ command: 'sh -c while :; do :; done busy one', isSystem: false });
        expect(row.cpuMillicores).to.be.above(0);
        expect(row.memoryBytes).to.be.above(0);
        return row;
      });
      const signal = 'SIGTERM';
      expect(() => signalProcess({ pid, startTicks: startTicks - 1, signal })).to.throw(
        'has ended',
      );
      expect(() => signalProcess({ pid, startTicks, signal: 'SIGSTOP' })).to.throw('signal must');
      expect(() => signalProcess({ pid: 1.5, startTicks, signal })).to.throw('pid must');
      signalProcess({ pid, startTicks, signal });
      expect(await once(child, 'exit')).to.eql([null, signal]);
    } finally {
      child.kill('SIGKILL');
    }
  });
});

describe("a sandbox's ports", () => {
  const row = (local, state = '0A') =>
    `   0: ${local} 00000000:0000 ${state} 00000000:00000000 00:00000000 00000000  1000        0 1 1`;

  it("are those that listen, each once, without Sandbar's own", () => {
    const tables = [
      row('0100007F:1F90'),
      row('00000000000000000000000001000000:1F90'),
      row('0000000000000000FFFF00000100007F:0BB8'),
      row('00000000000000000000000000000000:0050'),
      row('0100007F:0050'),
      row('0100007F:0051', '01'),
      row('00000000:C33F'),
    ];
    expect(parseListeners(tables.join('\n'), String)).to.eql([
      { port: 80, addresses: ['::', '127.0.0.1'], isLoopbackOnly: false, user: '1000' },
      { port: 3000, addresses: ['127.0.0.1'], isLoopbackOnly: true, user: '1000' },
      { port: 8080, addresses: ['127.0.0.1', '::1'], isLoopbackOnly: true, user: '1000' },
    ]);
  });

  it("are read from the kernel's tables", async () => {
    const server = createServer().listen(0, '127.0.0.1');
    await once(server, 'listening');
    const { port } = server.address();
    try {
      // The kernel can skip a row while other sockets come and go.
      await until(async () => {
        const found = (await listPorts()).items.find((each) => each.port === port);
        return expect(found?.addresses).to.include('127.0.0.1');
      });
    } finally {
      server.close();
    }
  });
});
