import { expect } from 'chai';
import { Candidate } from '../../services/controller/leader.ts';
import { createNamespace } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { LaggingKube } from './hooks.ts';

describe('the election of a controller', () => {
  let namespace, log;
  beforeEach(async () => ([namespace, log] = [await createNamespace(), []]));

  async function stand(name) {
    const [kube, stop] = [await LaggingKube.open(), new AbortController()];
    const lead = async (term) => {
      log.push(`${name} leads`);
      term.addEventListener('abort', () => log.push(`${name} stops`));
    };
    return { kube, stop, ended: new Candidate(kube, namespace, name).run(lead, stop.signal) };
  }

  async function handOver(endFirstTerm) {
    const first = await stand('first');
    await until(() => log.length > 0);
    const second = await stand('second');
    await endFirstTerm(first);
    await until(() => log.includes('second leads'));
    second.stop.abort();
    await second.ended;
    expect(log).to.eql(['first leads', 'first stops', 'second leads', 'second stops']);
    return first;
  }

  it('passes on when the leader is stopped', () =>
    handOver(({ stop, ended }) => {
      stop.abort();
      return ended;
    }));

  it('stops a leader that is cut off before the next one starts, and lets it stand again', async () => {
    const first = await handOver(({ kube }) => {
      kube.get = () => Promise.reject(new Error('cut off'));
    });
    delete first.kube.get;
    await until(() => log.at(-1) === 'first leads');
    first.stop.abort();
    await first.ended;
  });
});
