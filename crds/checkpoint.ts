import { z } from 'zod';
import {
  countField,
  immutable,
  objectNameField,
  observedGeneration,
  rules,
  SCHEMALESS,
  time,
} from './fields.ts';
import { AGE, type Kind, type ObjectOf } from './kind.ts';
import { savedState } from './saved-state.ts';

const TTL = '^(0|([0-9]{1,6}d|[0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$';

const source = (field: string, description: string) =>
  objectNameField()
    .meta({ description, ...immutable(field) })
    .optional();

const spec = z
  .object({
    sandboxName: source('sandboxName', 'The Sandbox to save, in this namespace.'),
    podName: source('podName', 'The same, by its pod, which has its name.'),
    keepRunning: z
      .boolean()
      .default(true)
      .describe('With `false`, the sandbox is frozen, and ends as Succeeded once it is saved.'),
    persistentContents: z
      .array(z.enum(['podInfo', 'memory', 'filesystem']))
      .max(3)
      .default([])
      .meta({
        description:
          'What to keep. Empty means `filesystem`. `memory` includes that, and fails the Checkpoint if it cannot be saved.',
        ...immutable('persistentContents'),
      }),
    memoryIfPossible: z
      .boolean()
      .meta({
        description:
          'Also keeps the memory. If that cannot be saved, it keeps the files and says why.',
        ...immutable('memoryIfPossible'),
      })
      .optional(),
    ttlAfterFinished: z
      .string()
      .max(64)
      .meta({
        description: 'How long after it has finished it is deleted. Unset keeps it.',
        ...rules([`self.matches('${TTL}')`, 'must be a duration, such as 90s, 1h30m or 30d']),
      })
      .optional(),
  })
  .meta({
    description: 'What to save.',
    ...rules(
      ['has(self.sandboxName) || has(self.podName)', 'needs a sandboxName or a podName'],
      [
        '!has(self.sandboxName) || !has(self.podName) || self.sandboxName == self.podName',
        "sandboxName and podName must be equal, since a pod has its Sandbox's name",
      ],
    ),
  });

const status = z
  .object({
    observedGeneration,
    phase: z
      .enum(['Pending', 'Creating', 'Succeeded', 'Failed', 'Terminating'])
      .optional()
      .describe('Succeeded and Failed are final, until it is deleted.'),
    message: z.string().optional().describe('What it holds, waits for, or failed on.'),
    checkpointId: z
      .string()
      .optional()
      .describe("What a Sandbox's annotation `agents.kruise.io/restore-from` takes."),
    completionTime: time().optional().describe('When it succeeded or failed.'),
    podTemplateDelta: z
      .custom<object>()
      .meta({
        ...SCHEMALESS,
        description: 'With `podInfo`: a strategic merge patch of what others changed in the pod.',
      })
      .optional(),
    savedState: savedState.optional().describe('Its files and memory in the store.'),
    volumeClaims: z
      .array(z.string())
      .optional()
      .describe("The names of its source's `volumeClaimTemplates`, whose data it does not hold."),
    frozeSource: z
      .boolean()
      .optional()
      .describe('Whether it keeps its source frozen until that ends, so that no write is lost.'),
    overQuota: z
      .boolean()
      .optional()
      .describe("Whether it failed for its team's limit on saved state."),
    refused: z
      .boolean()
      .optional()
      .describe('Whether it failed for what its source holds, so that a second would fail too.'),
    uploadError: z
      .string()
      .optional()
      .describe("Why a fork's state, which was only on its node, could not be uploaded."),
    failedAttempts: countField('How many tries at saving have failed.'),
  })
  .describe('What was saved.');

export const CHECKPOINT = {
  kind: 'Checkpoint',
  plural: 'checkpoints',
  shortNames: ['cp'],
  description:
    "A sandbox's files, and its memory if that is asked for, for new sandboxes to start from.",
  spec,
  status,
  columns: [{ name: 'Status', type: 'string', jsonPath: '.status.phase' }, AGE],
} as const satisfies Kind;

export type Checkpoint = ObjectOf<typeof CHECKPOINT>;
export type CheckpointStatus = z.output<typeof status>;
