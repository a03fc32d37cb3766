// Carries out one probe as the kubelet would, and exits with 0 if it passes.
import { POD_IP_ENV, type Check } from '../protocol/runtime/check.ts';
import { RUNTIME_ENV } from '../protocol/runtime/layout.ts';
import { LOOPBACK_HOSTS } from '../protocol/runtime/tunnel.ts';
import { performCheck } from './checks.ts';

function fail(cause: string): never {
  console.error(cause);
  process.exit(1);
}

const check: Check = JSON.parse(process.argv[2]!);
const { timeoutSeconds } = check;
if (timeoutSeconds) setTimeout(fail, timeoutSeconds * 1000, `no answer in ${timeoutSeconds} s`);
// With our runtime, a server on loopback is reached by the gateway, and so counts as up.
const fallbacks = process.env[RUNTIME_ENV.initKey] ? LOOPBACK_HOSTS : [];
await performCheck(check, process.env[POD_IP_ENV]!, fallbacks).catch((error: Error) =>
  fail(error.message),
);
process.exit(0);
