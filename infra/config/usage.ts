// The config's section for the prices of usage.
import { z } from 'zod';
import type { UsagePrices } from '../../crds/settings.ts';
import { section } from './values.ts';

const price = (what: string) => z.number().min(0).max(1e9).default(0).describe(what);

const Period = section({
  from: z.iso
    .date('must be a day such as 2030-01-31')
    .optional()
    .describe('The first UTC day of these prices. Unset in the first entry: all earlier days too.'),
  sandboxHour: price('For an hour of a running sandbox, whatever its size.'),
  cpuHour: price('For an hour of one of its cores.'),
  gibHour: price('For an hour of a GiB of its memory.'),
  frozenGibHour: price("For an hour of a GiB of a frozen sandbox's memory."),
  storedGibMonth: price('For a GiB that is stored for 30 days.'),
});

const isInOrder = (periods: readonly { from?: string }[]): boolean =>
  periods.every(({ from = '' }, at) => at === 0 || from > (periods[at - 1]!.from ?? ''));

export const UsageSection = section({
  currency: z
    .string()
    .regex(/^[A-Z]{3}$/, 'must be a code of three capitals, such as EUR')
    .default('USD')
    .describe('That of the prices.'),
  prices: z
    .array(Period)
    .max(100)
    .refine(isInOrder, 'each entry but the first needs a `from`, later than the one before')
    .default([])
    .describe(
      'What [usage](usage.md#prices) costs. To change a price, add an entry with a `from`.',
    ),
});

/** The services' setting. Undefined if no prices are set. */
export const usagePricesOf = ({
  currency,
  prices,
}: z.output<typeof UsageSection>): UsagePrices | undefined =>
  prices.length > 0 ? { currency, periods: prices } : undefined;
