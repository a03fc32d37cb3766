import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';

/** Returns a function that starts a webhook's receiver on loopback. It ends with the test. */
export function receivers() {
  const servers = [];
  afterEach(() => servers.splice(0).forEach((server) => server.close().closeAllConnections()));
  return async (answer = (response) => response.end()) => {
    const requests = [];
    const server = createServer(async (request, response) => {
      const body = await text(request);
      answer(response, requests.push({ headers: request.headers, body, event: JSON.parse(body) }));
    });
    servers.push(server);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const { port } = server.address();
    return { port, url: `http://127.0.0.1:${port}/hook`, requests };
  };
}
