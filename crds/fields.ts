// The schemas of fields that several kinds have.
import { z } from 'zod';

/** For `.meta()`: an object that the API server stores unchecked. */
export const SCHEMALESS = { type: 'object', 'x-kubernetes-preserve-unknown-fields': true };

/** A time, as in RFC 3339. */
export const time = () => z.string().meta({ format: 'date-time' });

/** Checks that the API server makes, in CEL. Each is a rule and the message for breaking it. */
export const rules = (...checks: (readonly [rule: string, message: string])[]) => ({
  'x-kubernetes-validations': checks.map(([rule, message]) => ({ rule, message })),
});

/** The rule for a field that cannot be edited. */
export const immutable = (field: string) => rules(['self == oldSelf', `${field} is immutable`]);

/** The pattern of a Go duration, escaped for a string in CEL. */
export const DURATION = String.raw`^-?(0|(([0-9]+(\\.[0-9]*)?|\\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$`;

/** A Go duration, such as `1h30m`. */
export const durationField = (least?: string) =>
  z
    .string()
    .max(64)
    .meta(
      least
        ? rules([
            `self.matches('${DURATION}') && duration(self) >= duration('${least}')`,
            `must be a duration of at least ${least}, such as 90s or 1h30m`,
          ])
        : rules([`self.matches('${DURATION}')`, 'must be a duration, such as 90s or 1h30m']),
    );

/** An optional number of things, in a status. */
export const countField = (description: string) => z.int32().optional().describe(description);

/** The name of a Kubernetes object. */
export const objectNameField = () =>
  z
    .string()
    .max(253)
    .regex(/^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/);

/** A map from string to string, such as labels. */
export const strings = () => z.record(z.string(), z.string());

/** A number, or a percentage such as `20%`. As in OpenKruise it has no bounds, and below 0 counts as 0. */
export const intOrPercent = () =>
  z.custom<number | string>().meta({
    'x-kubernetes-int-or-string': true,
    ...rules([
      "type(self) == int || self.matches('^[+-]?[0-9]{1,9}%$')",
      'must be an integer, or a percentage such as 20%',
    ]),
  });

const Condition = z.object({
  type: z.string().describe('What the condition is about.'),
  status: z.enum(['True', 'False', 'Unknown']).describe('Whether it holds.'),
  reason: z.string().describe('Why, as one word for programs.'),
  message: z.string().describe('Why, for people.'),
  lastTransitionTime: time().describe('When `status` last changed.'),
  observedGeneration: z.int32().optional().describe('The generation that it was set for.'),
});

/** A status's conditions, one of each type. */
export const conditions = () =>
  z
    .array(Condition)
    .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['type'] });

/** A status's `observedGeneration`. */
export const observedGeneration = z
  .int32()
  .optional()
  .describe('The generation of the spec that this status describes.');

const Requirement = z.object({
  key: z.string().describe('The label.'),
  operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist']).describe('What must hold of it.'),
  values: z.array(z.string()).optional().describe('For In and NotIn.'),
});

/** A Kubernetes label selector. */
export const labelSelectorField = z.object({
  matchLabels: strings().optional().describe('Labels that must all be there.'),
  matchExpressions: z.array(Requirement).optional().describe('Rules that must all hold.'),
});
export type LabelSelector = z.output<typeof labelSelectorField>;
