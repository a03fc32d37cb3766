import { RUNTIME_LIMITS } from './limits.ts';
import { Ring } from './ring.ts';

/** One entry of `GET /logs`. */
export interface RuntimeLogEntry {
  readonly timestamp: string;
  readonly level: 'debug' | 'info' | 'warn' | 'error';
  readonly message: string;
  readonly fields: Record<string, string>;
}

const FIELD_LENGTH = 512;

/**
 * The log of what the runtime did, which the sandbox's owner can read. Never write a variable, an
 * argument or a token to it.
 */
export class RuntimeLog {
  readonly #ring = new Ring<RuntimeLogEntry>(RUNTIME_LIMITS.logEntries);

  /** `copy` is given each entry too. */
  constructor(private readonly copy?: (entry: RuntimeLogEntry) => void) {}

  get entries(): readonly RuntimeLogEntry[] {
    return this.#ring.items;
  }

  write(
    level: RuntimeLogEntry['level'],
    message: string,
    values: Record<string, string | number> = {},
  ) {
    const fields = Object.fromEntries(
      Object.entries(values).map(([name, value]) => [name, String(value).slice(0, FIELD_LENGTH)]),
    );
    const entry = { timestamp: new Date().toISOString(), level, message, fields };
    this.#ring.push(entry);
    this.copy?.(entry);
  }
}
