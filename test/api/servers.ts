import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePorts } from '../../infra/local/host/ports.ts';
import { asRoot, inTree, removeTree } from '../../infra/local/host/root.ts';
import { installTree } from '../../infra/local/parts/debian.ts';
import { until } from '../support/until.ts';

const PACKAGES = ['mariadb-server'];
/** Sends the server each signal that it reads. When its input ends, so does all in the tree. */
const SUPERVISE = 'sh -c "$1" </dev/null & while read -r signal; do kill -"$signal" $!; done';

const greets = (port) =>
  new Promise((resolve) => {
    const socket = connect(port, '127.0.0.1', () => socket.write('PING\r\n'));
    socket.on('data', () => (resolve(true), socket.destroy())).on('error', () => resolve(false));
    socket.on('close', () => resolve(false));
  });

/** One of Debian's servers on loopback, for the enclosing `describe`. Its /data outlasts a crash. */
function debianServer(scriptFor) {
  let tree, data, child;
  const server = {
    async start() {
      const mounts = [{ from: data, to: '/data', writable: true }];
      const argv = ['sh', '-c', SUPERVISE, 'sh', scriptFor(server.port)];
      const [program, ...args] = asRoot(inTree({ tree, mounts }, argv));
      child = spawn(program, args, { stdio: ['pipe', 'ignore', 'ignore'] });
      await until(() => greets(server.port));
    },
    async crash() {
      if (child?.exitCode === null) await Promise.all([once(child, 'exit'), child.stdin.end()]);
    },
    signal: (name) => child.stdin.write(`${name}\n`),
  };
  before(async function () {
    this.timeout(20 * 60_000);
    tree = await installTree('servers', PACKAGES, 'MariaDB');
    data = mkdtempSync(join(tmpdir(), 'sandbar-server-'));
    Object.assign(server, await freePorts('port'));
    await server.start();
  });
  after(() => server.crash().then(() => data && removeTree(data)));
  return server;
}

export const PASSWORD = 'p@ss:w/rd?';

/** Its user `sandbar` may do anything. */
export const mariadb = () =>
  debianServer(
    (port) => `
      [ -d /data/mysql ] || cp -r /var/lib/mysql/. /data
      echo "GRANT ALL ON *.* TO sandbar@'127.0.0.1' IDENTIFIED BY '${PASSWORD}';" >/run/init.sql
      exec mariadbd --no-defaults --user=root --datadir=/data --socket=/run/mysqld.sock \\
        --bind-address=127.0.0.1 --port=${port} --skip-name-resolve --init-file=/run/init.sql`,
  );
