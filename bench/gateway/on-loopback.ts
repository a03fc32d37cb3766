// Loaded ahead of the gateway, whose ports are fixed. It moves them as MOVED_PORTS says.
import { Server, type ListenOptions } from 'node:net';

const moved = JSON.parse(process.env.MOVED_PORTS!) as Record<number, number>;
const listen = Server.prototype.listen as (this: Server, options: ListenOptions) => Server;

Server.prototype.listen = function (this: Server, where: unknown) {
  const options = typeof where === 'number' ? { port: where } : (where as ListenOptions);
  return listen.call(this, { ...options, host: '127.0.0.1', port: moved[options.port!] ?? 0 });
};
