// Quotas as the command line spells them: `sandboxes=100,running-cpu=8,memory=64Gi`.
import { InvalidArgumentError, Option } from 'commander';
import { formatBytes, parseQuantity } from '../platform/kube/quantity.ts';
import type { QuotaInfo, QuotaLimitInfo, QuotaUse } from '../protocol/api/teams.ts';

const MIB = 2 ** 20;

/** Each dimension's word, and how its amounts go between a quantity and the API's unit. */
const DIMENSIONS = {
  'sandbox.count': {
    word: 'sandboxes',
    example: '100',
    parse: (text: string) => (/^\d+$/.test(text) ? Number(text) : NaN),
    format: String,
  },
  'limits.cpu': {
    word: 'cpu',
    example: '8 or 500m',
    parse: (text: string) => Number((parseQuantity(text) * 1000).toFixed(6)),
    format: (millicores: number) => `${millicores / 1000}`,
  },
  'limits.memory': {
    word: 'memory',
    example: '64Gi or 512Mi',
    parse: (text: string) => parseQuantity(text) / MIB,
    format: (mebibytes: number) => formatBytes(mebibytes * MIB),
  },
} as const;

const nameOf = ({ dimension, scope }: Omit<QuotaLimitInfo, 'limit'>) =>
  `${scope === 'running' ? 'running-' : ''}${DIMENSIONS[dimension].word}`;

const KINDS = (Object.keys(DIMENSIONS) as QuotaLimitInfo['dimension'][]).flatMap((dimension) =>
  (['all', 'running'] as const).map((scope) => ({ dimension, scope })),
);

function parseLimit(text: string): QuotaLimitInfo {
  const [name, ...amount] = text.split('=').map((part) => part.trim());
  const kind = KINDS.find((each) => nameOf(each) === name);
  if (!kind) {
    throw new InvalidArgumentError(`"${name}" is none of ${KINDS.map(nameOf).join(', ')}.`);
  }
  const { parse, example } = DIMENSIONS[kind.dimension];
  const limit = parse(amount.join('='));
  if (Number.isSafeInteger(limit) && limit >= 0) return { ...kind, limit };
  throw new InvalidArgumentError(`Give ${name} an amount such as ${example}.`);
}

/** Parses a quota. `none` has no limits. */
export const parseQuota = (text: string): QuotaInfo => ({
  limits: text === 'none' ? [] : text.split(',').map(parseLimit),
});

/** `--quota`. */
export const quotaOption = () =>
  new Option(
    '--quota <limits>',
    'all of its limits, such as sandboxes=100,running-cpu=8,memory=64Gi, or none',
  ).argParser(parseQuota);

/** A quota as the API takes it, where null lifts it. */
export const quotaField = (quota?: QuotaInfo) => (quota?.limits.length === 0 ? null : quota);

/** Each limit with what is used of it, such as `sandboxes=3/100`. */
export const formatQuotaUse = ({ limits }: Pick<QuotaUse, 'limits'>): string =>
  limits
    .map((each) => {
      const { format } = DIMENSIONS[each.dimension];
      return `${nameOf(each)}=${format(each.used)}/${format(each.limit)}`;
    })
    .join();
