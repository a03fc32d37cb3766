import { z } from 'zod';
import { blueprint } from './blueprint.ts';
import { conditions, countField, observedGeneration, strings, time } from './fields.ts';
import { AGE, type Kind, type ObjectOf } from './kind.ts';
import { LABEL } from './labels.ts';
import { forcedPauseReason, pauseStatus } from './pause.ts';
import { savedState } from './saved-state.ts';
import { schedules } from './sleep.ts';
import { lifecycle, upgradeType } from './upgrade.ts';

const spec = z
  .object({
    ...blueprint,
    shutdownTime: time().optional().describe('When the Sandbox is deleted.'),
    paused: z.boolean().optional().describe('Whether it should be paused.'),
    pauseTime: time().optional().describe('When `paused` is set.'),
    upgradePolicy: z
      .object({
        type: upgradeType.optional(),
        attempt: z
          .string()
          .max(64)
          .optional()
          .describe('Any change of it makes a failed upgrade try again.'),
      })
      .optional()
      .describe(
        'How a changed template reaches the sandbox. Unset: in place, and only images, CPU, memory, labels and annotations.',
      ),
    lifecycle,
  })
  .describe('What the sandbox should be.');

/** Why a sandbox has ended. */
export const endReason = z.enum([
  'request',
  'exited',
  'out_of_memory',
  'evicted',
  'node_lost',
  'pod_deleted',
]);
export type EndReason = z.output<typeof endReason>;

const loss = z.object({
  at: time().describe('When it was noticed.'),
  reason: z
    .enum([
      'drain',
      'hibernate_after',
      'pause_strategy',
      'upgrade',
      'restart',
      'not_saved',
      'not_restored',
      ...endReason.options,
      ...forcedPauseReason.options,
    ])
    .describe('The cause, in a word for programs.'),
  message: z.string().describe('The cause, for people.'),
});
/** One loss of memory or files that a sandbox has outlived. */
export type Loss = z.output<typeof loss>;

const status = z
  .object({
    observedGeneration,
    phase: z
      .enum([
        'Pending',
        'Running',
        'Paused',
        'Resuming',
        'Upgrading',
        'Recycling',
        'Succeeded',
        'Failed',
        'Terminating',
      ])
      .optional()
      .describe('Where the sandbox is in its life. Succeeded and Failed are final.'),
    message: z.string().optional().describe('Why the sandbox is not ready, or why it ended.'),
    endReason: endReason.optional().describe('Why it ended, in a word for programs.'),
    conditions: conditions()
      .optional()
      .describe(
        'Ready, RuntimeInitialized, VolumesMounted, SandboxPaused, SandboxResumed, InplaceUpdate, Upgrading and Recycling.',
      ),
    podInfo: z
      .object({
        podUID: z.string().optional().describe('The UID of the pod.'),
        podIP: z.string().optional().describe('The address of the pod.'),
        nodeName: z.string().optional().describe('The node that the pod is on.'),
        containerID: z
          .string()
          .optional()
          .describe('The ID of the first container, while it runs.'),
        mayRestart: z
          .boolean()
          .optional()
          .describe(
            'Whether the sandbox outlives that container: it has not been ready yet, or the template sets a `restartPolicy` that restarts it.',
          ),
        initKeyVersion: z
          .int32()
          .optional()
          .describe('The version of the key that its runtime trusts.'),
        mutualTls: z.boolean().optional().describe('Whether its runtime speaks mutual TLS.'),
        adopted: z.boolean().optional().describe('Whether OpenKruise made it, with no launcher.'),
        agentless: z.boolean().optional().describe('Whether it runs without the node agent.'),
      })
      .optional()
      .describe('The pod, which has the name of the Sandbox.'),
    podClaimed: z
      .boolean()
      .optional()
      .describe('Whether its pod is labelled as claimed, which puts it in the disruption budget.'),
    nodeName: z.string().optional().describe('The node that the sandbox is on.'),
    sandboxIp: z.string().optional().describe('The address of the sandbox.'),
    limits: strings()
      .optional()
      .describe("The first container's limits in its latest pod, the default ones included."),
    userNamespace: z
      .object({
        enabled: z.boolean().describe("If not, root in the sandbox is the node's root."),
        cause: z.string().optional().describe('Why it has none.'),
      })
      .optional()
      .describe('Whether its latest pod has a user namespace.'),
    updateRevision: z.string().optional().describe('A hash of the template.'),
    upgradeHash: z.string().optional().describe('A hash of what the last upgrade was asked to do.'),
    pause: pauseStatus.optional().describe('From the start of a pause to the end of the resume.'),
    savedState: savedState
      .optional()
      .describe(
        'Its files as they are, and in time its memory, while it is paused and once they are saved.',
      ),
    restoredFrom: savedState
      .extend({
        formerImage: z
          .string()
          .optional()
          .describe(
            "After an upgrade, the template's image when they were saved. If it names another now, they lie over that.",
          ),
      })
      .optional()
      .describe('The saved state that its pod starts with.'),
    restored: z
      .object({
        stateId: z.string().describe('The saved state.'),
        podUID: z.string().describe('The pod that it went into.'),
        memory: z.boolean().describe('Whether its processes came back.'),
      })
      .optional()
      .describe('The last restore of a state that holds processes, once it is over.'),
    moved: z
      .object({
        at: time().describe('When it ran again.'),
        to: z.string().optional().describe('The node of its new pod.'),
      })
      .optional()
      .describe('The last time that it was moved to a new pod, since its old one had to go.'),
    replaced: z
      .boolean()
      .optional()
      .describe(
        "For a member that was taken for a clone: whether it has that clone's files by now.",
      ),
    lost: z
      .object({
        memory: loss.optional().describe('The last time that it lost its processes and memory.'),
        files: loss
          .optional()
          .describe('The last time that it lost files outside its volume claims.'),
      })
      .optional()
      .describe('What it has lost and lived on without. This stays after a resume.'),
    mounted: z
      .object({
        containerID: z.string().describe('The container that they went into.'),
        helpers: z.string().describe('A hash of the pods that held them.'),
      })
      .optional()
      .describe("The last time that its claim's volumes were mounted."),
    recycledCount: countField('How many times it has gone back to its pool.'),
    schedules,
  })
  .describe('What the sandbox is.');

export const SANDBOX = {
  kind: 'Sandbox',
  plural: 'sandboxes',
  shortNames: ['sbx'],
  description: 'One pod for an agent to work in.',
  spec,
  status,
  columns: [
    { name: 'Status', type: 'string', jsonPath: '.status.phase' },
    AGE,
    {
      name: 'Claimed',
      type: 'string',
      jsonPath: `.metadata.labels.${LABEL.claimed.replaceAll('.', '\\.')}`,
    },
    { name: 'shutdown_time', type: 'string', jsonPath: '.spec.shutdownTime' },
    { name: 'pause_time', type: 'string', jsonPath: '.spec.pauseTime' },
    { name: 'RecycledCount', type: 'integer', jsonPath: '.status.recycledCount' },
    { name: 'Message', type: 'string', jsonPath: '.status.message' },
  ],
} as const satisfies Kind;

export type Sandbox = ObjectOf<typeof SANDBOX>;
export type SandboxStatus = z.output<typeof status>;
