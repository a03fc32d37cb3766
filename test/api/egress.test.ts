import { together } from '../support/together.ts';
import { connections } from './egress/connections.ts';
import { profiles } from './egress/profiles.ts';
import { protocols } from './egress/protocols.ts';
import { proxies } from './egress/proxies.ts';
import { temporaryEgress } from './egress/rig.ts';

describe('the egress service', () => {
  const rig = temporaryEgress();
  together({ ...connections(rig), ...protocols(rig), ...profiles(rig), ...proxies(rig) });
});
