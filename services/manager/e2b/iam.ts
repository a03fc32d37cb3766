import { z } from 'zod';
import { isCallersAudience } from '../../domain/tokens/workload.ts';

const MAX_TOKENS = 16;

const TokenName = z
  .string()
  .min(1, 'a name cannot be empty')
  .max(128, 'a name must be at most 128 characters')
  .regex(/^[^{}\p{Cc}]*$/u, 'a name cannot have "{", "}" or control characters');

const Token = z
  .strictObject({
    audience: z
      .string()
      .min(1, 'cannot be empty')
      .max(1024)
      .refine(isCallersAudience, "is reserved for Sandbar's traffic tokens"),
    tokenType: z.literal('JWT-SVID', 'only "JWT-SVID" is supported'),
  })
  .transform(({ audience }) => audience);

/** The field `iam` of a create, read as each workload token's audience by its name. */
export const IamField = z
  .strictObject({
    tokens: z
      .record(TokenName, Token)
      .refine(
        (tokens) => Object.keys(tokens).length <= MAX_TOKENS,
        `can have at most ${MAX_TOKENS}`,
      )
      .nullish(),
  })
  .transform(({ tokens }) => (tokens && Object.keys(tokens).length > 0 ? tokens : undefined));
