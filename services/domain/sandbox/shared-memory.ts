/** Where programs keep the memory that they share by name. */
export const SHM_PATH = '/dev/shm';

/** What containerd gives every pod. */
const LEAST_BYTES = 64 * 2 ** 20;

/** The size of a sandbox's /dev/shm: half of its memory, as Linux has it. So a full one leaves room for processes. */
export const shmBytesFor = (memoryBytes: number): number =>
  Math.max(Math.floor(memoryBytes / 2), LEAST_BYTES);
