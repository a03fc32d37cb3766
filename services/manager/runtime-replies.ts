// What a sandbox's runtime tells of itself. Its root may have written any of it.
import { z } from 'zod';
import { LOG_LEVELS } from '../protocol/api/history.ts';

const count = z.number().nonnegative().transform(Math.round).default(0);

/** One sample of a sandbox's use, with envd's names. */
export const UsageSample = z.object({
  ts: z
    .int()
    .min(0)
    .max(2 ** 33),
  cpu_count: count,
  cpu_used_pct: z.number(),
  /** Ours: `cpu_count` before it is rounded up. An older runtime lacks it. */
  cpu_millicores: z.number().nonnegative().optional(),
  mem_total: count,
  mem_used: count,
  mem_cache: count,
  disk_total: count,
  disk_used: count,
});
export type UsageSample = z.output<typeof UsageSample>;

const isTextMap = (value: unknown): boolean =>
  typeof value === 'object' &&
  value !== null &&
  Object.values(value).every((each) => typeof each === 'string');

/**
 * A list in a sandbox's reply. Its check stops at the first bad element, where `z.array` would
 * describe each, at a cost that the sandbox chooses.
 */
export const untrustedList = <Element extends z.ZodType>(element: Element) =>
  z
    .custom<unknown[]>(
      (list) => Array.isArray(list) && list.every((each) => element.safeParse(each).success),
    )
    .pipe(z.array(element));

/** One entry of the runtime's log. */
export const SandboxLogEntry = z.object({
  timestamp: z.iso.datetime({ offset: true }),
  level: z.enum(LOG_LEVELS),
  message: z.string(),
  fields: z.custom<Record<string, string>>(isTextMap),
});
export type SandboxLogEntry = z.output<typeof SandboxLogEntry>;
