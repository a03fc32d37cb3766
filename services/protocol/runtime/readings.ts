// A pod's readings: its runtime's logs and metrics. The runtime copies them to files, which the node agent
// packs when the runtime cannot be asked. A runtime outlives the agent's version, so only add to this.
import { promisify } from 'node:util';
import { gunzip, gzip } from 'node:zlib';

/** The folder in the state volume that has the files. */
export const RUNTIME_STATE_FOLDER = 'runtime';

/**
 * Each file has lines of JSON, as the runtime's routes give them. The names have the format's version.
 * The launcher knows them by `.jsonl`, and spares them when a container restarts.
 */
export const READINGS_FILES = { logs: 'logs-v1.jsonl', metrics: 'metrics-v1.jsonl' } as const;
export type ReadingsKind = keyof typeof READINGS_FILES;

/** The size at which a file is full. That is about 1,000 lines of a log, or an hour of metrics. */
export const READINGS_FILE_BYTES = 144 * 1024;

/** The name that a file takes when it is full, in place of the one before it. */
export const olderFileOf = (name: string): string => `${name}.1`;

/** The most that is kept of one pod, once it is compressed. */
export const MAX_PACKED_BYTES = 64 * 1024;

/** The text of each kind's files. The sandbox's root may have written anything there. */
export type ReadingsText = Readonly<Record<ReadingsKind, Buffer>>;

/** Compresses both kinds into base64. Of what compresses too poorly, it keeps the newest part. */
export async function packReadings(text: ReadingsText): Promise<string> {
  for (let most = 2 * READINGS_FILE_BYTES; ; most /= 2) {
    const logs = text.logs.subarray(-most);
    const metrics = text.metrics.subarray(-most);
    const packed = await promisify(gzip)(
      Buffer.concat([Buffer.from(`${logs.length}\n`), logs, metrics]),
    );
    if (packed.length <= MAX_PACKED_BYTES) return packed.toString('base64');
  }
}

/** The lines of one kind. Throws for what `packReadings` cannot have made. */
export async function unpackReadings(packed: string, kind: ReadingsKind): Promise<string[]> {
  const maxOutputLength = 5 * READINGS_FILE_BYTES;
  const all = await promisify(gunzip)(Buffer.from(packed, 'base64'), { maxOutputLength });
  const start = all.indexOf('\n') + 1;
  const middle = start + Number(`${all.subarray(0, start)}`);
  return `${kind === 'logs' ? all.subarray(start, middle) : all.subarray(middle)}`.split('\n');
}
