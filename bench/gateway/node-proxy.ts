// node node-proxy.ts <undici|http-proxy> <port> <origin's address>: a peer that forwards and does no more.
import { Agent, createServer, type RequestListener } from 'node:http';
import httpProxy from 'http-proxy';
import { Pool } from 'undici';

const [kind, port, address] = process.argv.slice(2) as [keyof typeof PROXIES, string, string];
const origin = `http://${address}`;

const PROXIES = {
  /** On `dispatch`, which is undici's fastest way: no stream, and no promise. */
  undici(): RequestListener {
    const pool = new Pool(origin);
    return (request, response) => {
      const { method = '', url: path = '', headers } = request;
      pool.dispatch(
        { method, path, headers, body: headers['content-length'] ? request : null },
        {
          onRequestStart: () => {},
          onResponseStart: (_, status, fields) => void response.writeHead(status, fields),
          onResponseData(controller, chunk) {
            if (response.write(chunk)) return;
            controller.pause();
            response.once('drain', () => controller.resume());
          },
          onResponseEnd: () => void response.end(),
          onResponseError: () => void response.destroy(),
        },
      );
    };
  },

  'http-proxy'(): RequestListener {
    const proxy = httpProxy.createProxy({ target: origin, agent: new Agent({ keepAlive: true }) });
    return (request, response) => proxy.web(request, response, {}, () => response.destroy());
  },
};

createServer(PROXIES[kind]()).listen(Number(port), '127.0.0.1');
