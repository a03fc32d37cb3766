import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect } from 'chai';
import { Watches } from '../../../services/manager/views/watches.ts';
import { watchEvents } from '../../support/server-sent.ts';
import { until } from '../../support/until.ts';

describe('watches', () => {
  const times = { roundMs: 1, renderMs: Infinity, heartbeatMs: 10, recheckMs: 5 };
  let source, watches, server, url, renders, isAllowed;

  beforeEach(async () => {
    source = { version: 0 };
    renders = 0;
    isAllowed = true;
    watches = new Watches(source, { perTeam: 2, inAll: 3 }, times);
    server = createServer((request, response) => {
      const team = request.url.slice(1);
      const render = () => ({ version: source.version, renders: ++renders });
      const watched = { name: 'all', render, team, isAdmin: team === 'admin' };
      try {
        watches.open({ ...watched, isAllowed: async () => isAllowed }, response);
      } catch ({ message }) {
        response.end(message);
      }
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    url = `http://127.0.0.1:${server.address().port}`;
  });
  afterEach(() => {
    watches.close();
    server.close();
  });

  it('share the work of one view, and send only heartbeats while nothing changes', async () => {
    const both = [await watchEvents(`${url}/a`), await watchEvents(`${url}/b`)];
    source.version = 1;
    await until(() => both.every(({ events, heartbeats }) => events[1] && heartbeats > 1));
    for (const { events } of both) expect(events.map(({ version }) => version)).to.eql([0, 1]);
    expect(renders).to.equal(2);
  });

  it('are limited for a team and in all, but an admin still gets one', async () => {
    const refusalOf = async (team) => (await fetch(`${url}/${team}`)).text();
    for (const team of ['a', 'a', 'b']) await watchEvents(`${url}/${team}`);
    expect(await refusalOf('a')).to.include('This team has 2 watches');
    expect(await refusalOf('c')).to.include('The API has 3 watches');
    await watchEvents(`${url}/admin`);
  });

  it('end when their caller is no longer allowed, and give their places back', async () => {
    const both = [await watchEvents(`${url}/a`), await watchEvents(`${url}/a`)];
    isAllowed = false;
    await Promise.all(both.map(({ ended }) => ended));
    await until(() => watchEvents(`${url}/a`));
  });

  it('end after their first event once the manager drains', async () => {
    watches.close();
    const { events, ended } = await watchEvents(`${url}/a`);
    await ended;
    expect(events).to.have.length(1);
  });
});
