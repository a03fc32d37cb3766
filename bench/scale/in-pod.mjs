// Loaded before a service's bundle. It gives the process what a pod would: its own address and name.
import { syncBuiltinESMExports } from 'node:module';
import { Server } from 'node:net';
import os from 'node:os';
import process from 'node:process';

const { listen } = Server.prototype;
Server.prototype.listen = function (where) {
  const options = typeof where === 'object' ? where : { port: where };
  return listen.call(this, { ...options, host: process.env.POD_IP });
};
os.hostname = () => process.env.HOSTNAME;
syncBuiltinESMExports();
