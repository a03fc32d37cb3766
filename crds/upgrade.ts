import { z } from 'zod';

/** The strategy of an upgrade. */
export const upgradeType = z
  .enum(['Recreate', 'CheckpointRestore'])
  .describe(
    'Both replace the pod. `Recreate` keeps only volume claims. `CheckpointRestore` keeps every file, also over another image.',
  );

const DEFAULT_HOOK_SECONDS = 60;

/** A command that runs in a sandbox, before or after an upgrade. */
const Hook = z.object({
  exec: z
    .object({
      command: z
        .array(z.string())
        .optional()
        .describe('The program and its arguments. No shell runs.'),
    })
    .optional()
    .describe(
      'The command, if any. It runs through the runtime, as root, and may run more than once.',
    ),
  timeoutSeconds: z
    .int32()
    .default(DEFAULT_HOOK_SECONDS)
    .describe('After this long it is killed, and has failed. 0 or less means 60.'),
});
export type Hook = z.output<typeof Hook>;

/** How long a hook may run. */
export const hookTimeoutMs = ({ timeoutSeconds }: Hook): number =>
  (timeoutSeconds > 0 ? timeoutSeconds : DEFAULT_HOOK_SECONDS) * 1000;

/** The field `lifecycle`, which holds an upgrade's hooks. */
export const lifecycle = z
  .object({
    preUpgrade: Hook.optional().describe('Runs in the old pod. If it fails, that pod stays.'),
    postUpgrade: Hook.optional().describe('Runs in the new pod, once that is ready.'),
  })
  .optional()
  .describe('Commands that run around an upgrade.');
