import { z } from 'zod';
import {
  conditions,
  countField,
  intOrPercent,
  labelSelectorField,
  observedGeneration,
  rules,
  SCHEMALESS,
  time,
} from './fields.ts';
import { AGE, type Kind, type ObjectOf } from './kind.ts';
import { lifecycle, upgradeType } from './upgrade.ts';

/** The reason of the condition Progressing, once failures fill `maxUnavailable`. */
export const UPDATE_HALTED = 'TooManyFailures';

const fixed = (field: string) =>
  [
    `has(self.${field}) ? has(oldSelf.${field}) && self.${field} == oldSelf.${field} : !has(oldSelf.${field})`,
    `${field} is immutable: delete this operation and create another`,
  ] as const;

const spec = z
  .object({
    selector: labelSelectorField.describe('The Sandboxes of this namespace to update.'),
    patch: z
      .custom<Record<string, unknown>>()
      .meta({ ...SCHEMALESS, description: 'A strategic merge patch for their `template`.' })
      .optional(),
    updateStrategy: z
      .object({
        type: upgradeType.optional(),
        maxUnavailable: intOrPercent()
          .optional()
          .describe(
            'How many are updated at once, and how many failures halt it. 1 when unset or 0.',
          ),
      })
      .optional()
      .describe(
        "How, and at what pace. With no type, files are kept, unless a Sandbox's owner has written `Recreate` into it.",
      ),
    lifecycle,
    paused: z.boolean().optional().describe('While true, no further sandbox is begun.'),
    stateFilter: z
      .object({
        states: z
          .array(z.enum(['Running', 'Paused']))
          .optional()
          .describe('Only `Running` when unset.'),
      })
      .optional()
      .describe('The phases in which a sandbox is updated.'),
  })
  .meta({
    description: 'What to change, and where.',
    ...rules(fixed('selector'), fixed('patch'), fixed('lifecycle')),
  });

const status = z
  .object({
    observedGeneration,
    phase: z
      .enum(['Pending', 'Updating', 'Completed', 'Failed'])
      .optional()
      .describe('Completed and Failed are final.'),
    replicas: countField('The sandboxes that it covers.'),
    updatedReplicas: countField('Those that are done.'),
    updatingReplicas: countField('Those that are under way.'),
    failedReplicas: countField('Those whose update failed.'),
    lastProgressTime: time().optional().describe('When a sandbox last began or ended its update.'),
    conditions: conditions().optional().describe('Progressing, which says why it is in its phase.'),
  })
  .describe('How far it has got.');

export const SANDBOX_UPDATE_OPS = {
  kind: 'SandboxUpdateOps',
  plural: 'sandboxupdateops',
  shortNames: ['suo'],
  description: 'One rolling update of sandboxes that are in use.',
  spec,
  status,
  columns: [
    { name: 'Phase', type: 'string', jsonPath: '.status.phase' },
    { name: 'Total', type: 'integer', jsonPath: '.status.replicas' },
    { name: 'Updated', type: 'integer', jsonPath: '.status.updatedReplicas' },
    { name: 'Updating', type: 'integer', jsonPath: '.status.updatingReplicas' },
    { name: 'Failed', type: 'integer', jsonPath: '.status.failedReplicas' },
    AGE,
  ],
} as const satisfies Kind;

export type SandboxUpdateOps = ObjectOf<typeof SANDBOX_UPDATE_OPS>;
export type SandboxUpdateOpsStatus = z.output<typeof status>;
