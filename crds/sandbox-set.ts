import { z } from 'zod';
import { blueprint } from './blueprint.ts';
import { conditions, countField, intOrPercent, observedGeneration, rules } from './fields.ts';
import { AGE, type Kind, type ObjectOf } from './kind.ts';

const spec = z
  .object({
    replicas: z.int32().min(0).default(0).describe('How many unclaimed sandboxes to keep.'),
    ...blueprint,
    restoreFrom: z
      .string()
      .min(1)
      .max(253)
      .optional()
      .describe(
        'A Checkpoint of this namespace, by ID or name, whose files and processes each member starts with.',
      ),
    scaleStrategy: z
      .object({
        maxUnavailable: intOrPercent()
          .optional()
          .describe(
            'How many members may be starting at once. No limit when unset, and with 0 none is made.',
          ),
      })
      .optional()
      .describe('The pace at which the pool fills.'),
    updateStrategy: z
      .object({
        maxUnavailable: intOrPercent()
          .optional()
          .describe(
            'How many members may be missing while outdated ones are replaced. 20% when unset, and with 0 they stay.',
          ),
      })
      .optional()
      .describe('The pace at which a changed template rolls out.'),
  })
  .meta({
    description: 'What the pool should be.',
    ...rules([
      '!(has(self.template) && has(self.templateRef))',
      'template and templateRef exclude each other: remove one',
    ]),
  });

const status = z
  .object({
    observedGeneration,
    replicas: countField('Members that are starting or available.'),
    availableReplicas: countField('Members that can be claimed.'),
    updatedReplicas: countField('Members made from the current template.'),
    updatedAvailableReplicas: countField('Available members made from the current template.'),
    updateRevision: z.string().optional().describe('A hash of the current template.'),
    currentRevision: z.string().optional().describe('The SandboxTemplate that holds it.'),
    selector: z.string().optional().describe('Selects the members by label.'),
    conditions: conditions().optional().describe('ReplicaFailure and ScalingLimited.'),
  })
  .describe('What the pool is.');

export const SANDBOX_SET = {
  kind: 'SandboxSet',
  plural: 'sandboxsets',
  shortNames: ['sbs'],
  description: 'A warm pool of sandboxes. Its name is an E2B template ID.',
  spec,
  status,
  scalable: true,
  columns: [
    { name: 'Replicas', type: 'integer', jsonPath: '.status.replicas' },
    { name: 'Available', type: 'integer', jsonPath: '.status.availableReplicas' },
    { name: 'UpdatedReplicas', type: 'integer', jsonPath: '.status.updatedReplicas' },
    {
      name: 'UpdatedAvailableReplicas',
      type: 'integer',
      jsonPath: '.status.updatedAvailableReplicas',
    },
    { name: 'UpdateRevision', type: 'string', jsonPath: '.status.updateRevision' },
    AGE,
  ],
} as const satisfies Kind;

export type SandboxSet = ObjectOf<typeof SANDBOX_SET>;
export type SandboxSetStatus = z.output<typeof status>;
