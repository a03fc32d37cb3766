import { once } from 'node:events';
import { createServer } from 'node:net';
import { createServer as tlsServer } from 'node:tls';

const NO_LOGIN = 0;
const PASSWORD_LOGIN = 2;
const ADDRESS_TYPE = { ipv4: 1, name: 3 };

/**
 * A SOCKS5 proxy (RFC 1928 and 1929) that is not listening yet. `dial` opens its connections, and
 * `asked` collects each `<host>:<port>`. With `login`, as `<user>:<password>`, it demands that.
 */
export function socksProxy(dial, { login = undefined, tls = undefined } = {}) {
  const asked = [];

  async function serve(client) {
    async function read(length) {
      for (let bytes; ; await once(client, 'readable'))
        if ((bytes = length === 0 ? Buffer.of() : client.read(length))) return bytes;
    }
    const readCounted = async () => read((await read(1))[0]);

    await read(1);
    const method = login ? PASSWORD_LOGIN : NO_LOGIN;
    if (!(await readCounted()).includes(method)) return client.end(Buffer.of(5, 0xff));
    client.write(Buffer.of(5, method));
    if (login) {
      await read(1);
      const given = `${await readCounted()}:${await readCounted()}`;
      if (given !== login) return client.end(Buffer.of(1, 1));
      client.write(Buffer.of(1, 0));
    }
    const [, , , type] = await read(4);
    const host = type === ADDRESS_TYPE.name ? `${await readCounted()}` : (await read(4)).join('.');
    const port = (await read(2)).readUInt16BE();
    asked.push(`${host}:${port}`);

    const reply = (code) => Buffer.of(5, code, 0, ADDRESS_TYPE.ipv4, 0, 0, 0, 0, 0, 0);
    const server = await dial(host, port).catch(() => undefined);
    if (!server) return client.end(reply(5));
    // So that a greeting that is there already comes in one piece with the reply.
    client.write(Buffer.concat([reply(0), server.read() ?? Buffer.of()]));
    server.on('error', () => client.destroy());
    client
      .on('close', () => server.destroy())
      .pipe(server)
      .pipe(client);
  }

  const accept = (client) => serve(client.on('error', () => {})).catch(() => client.destroy());
  const options = { allowHalfOpen: true, ...tls };
  return Object.assign(tls ? tlsServer(options, accept) : createServer(options, accept), { asked });
}
