import { appendFileSync, mkdirSync, renameSync, statSync } from 'node:fs';
import { join } from 'node:path';
import {
  olderFileOf,
  READINGS_FILE_BYTES,
  READINGS_FILES,
  type ReadingsKind,
} from '../protocol/runtime/readings.ts';

/**
 * Gives a function that appends a log entry or a sample to its file, for the node agent. It writes at
 * once, since the container may be killed at any moment.
 */
export function readingsFile(folder: string, kind: ReadingsKind): (reading: object) => void {
  const path = join(folder, READINGS_FILES[kind]);
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  return (reading) => {
    const line = Buffer.from(`${JSON.stringify(reading)}\n`);
    try {
      const size = statSync(path, { throwIfNoEntry: false })?.size ?? 0;
      if (size + line.length > READINGS_FILE_BYTES) renameSync(path, olderFileOf(path));
      appendFileSync(path, line, { mode: 0o600 });
    } catch {
      // The sandbox has filled or changed the folder. That must not fail the work that is being logged.
    }
  };
}
