import { startGateway } from '../../services/gateway/gateway.ts';
import { GatewayListener } from '../../services/gateway/http/listener.ts';
import { testKeyring } from '../support/objects.ts';
import { LaggingKube } from './hooks.ts';

/** Returns a function that starts a gateway with a client of its own, for the enclosing `describe`. */
export function temporaryGateways() {
  const stop = new AbortController();
  const listeners = [];
  after(
    () => (
      stop.abort(),
      Promise.all(listeners.map((listener) => listener.drain({ requestsMs: 0 })))
    ),
  );
  return async (system, managerUrl = 'http://127.0.0.1:1') => {
    const client = await LaggingKube.open();
    const settings = {
      CONNECT_TIMEOUT_SECONDS: 5,
      MAX_CONNECTIONS_PER_SANDBOX: 100,
      ...system,
      MANAGER_URL: new URL(managerUrl),
    };
    const gateway = await startGateway(client, testKeyring, settings, stop.signal);
    const listener = new GatewayListener((exchange) => gateway.serve(exchange), {
      idleMs: 60_000,
      maxConnections: 100,
    });
    listeners.push(listener);
    const origin = `http://127.0.0.1:${await listener.listen(0, '127.0.0.1')}`;
    return { client, gateway, urlOf: (id, port) => `${origin}/kruise/${id}/${port}` };
  };
}
