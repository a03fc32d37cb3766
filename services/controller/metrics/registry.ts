import { Registry } from 'prom-client';

/** For the names that the manager uses too, as OpenKruise's does. Tests run both in one process. */
export const ownRegistry = new Registry();
