import { z } from 'zod';
import { runtimes } from './blueprint.ts';
import {
  conditions,
  countField,
  durationField,
  immutable,
  observedGeneration,
  strings,
  time,
} from './fields.ts';
import { AGE, type Kind, type ObjectOf } from './kind.ts';
import { autoPausePolicy, probes } from './sleep.ts';

const MAX_REPLICAS = 100_000;
const MAX_ENV_SECRETS = 16;

const amounts = z.record(
  z.string(),
  z.custom<string | number>().meta({ 'x-kubernetes-int-or-string': true }),
);

const inplaceUpdate = z.object({
  image: z.string().optional().describe('Another image.'),
  resources: z
    .object({
      requests: amounts.optional().describe('`cpu` and `memory`.'),
      limits: amounts.optional().describe('`cpu` and `memory`.'),
    })
    .optional()
    .describe('Other resources.'),
});

const mount = z.object({
  pvName: z.string().describe("A PersistentVolume that is granted to the claim's namespace."),
  mountPath: z.string().describe('Where it appears.'),
  subPath: z.string().optional().describe("A folder of it, in place of the volume's root."),
  readOnly: z.boolean().optional().describe('Whether writes are refused.'),
  mountID: z.string().optional().describe('A label of your own.'),
  attributes: strings().optional().describe('Refused unless empty.'),
});

const secretName = z.string().min(1).max(253).describe('Its name, in this namespace.');

const spec = z
  .object({
    templateName: z.string().min(1).describe('The SandboxSet to claim from, in this namespace.'),
    replicas: z
      .int32()
      .min(1)
      .max(MAX_REPLICAS)
      .default(1)
      .meta({ description: 'How many sandboxes to claim.', ...immutable('replicas') }),
    claimTimeout: durationField('1s')
      .default('1m')
      .describe('When to give up. What was claimed by then stays.'),
    waitReadyTimeout: durationField('1s')
      .default('30s')
      .describe('How long a sandbox that is made or changed for the claim may take.'),
    ttlAfterCompleted: durationField()
      .default('60m')
      .describe('When the claim is deleted, though never its sandboxes. Negative keeps it.'),
    createOnNoStock: z
      .boolean()
      .default(true)
      .describe('With an empty pool: make sandboxes, or else wait for the pool.'),
    shutdownTime: time().optional().describe('When the sandboxes are deleted.'),
    labels: strings().optional().describe('For each Sandbox and its pod.'),
    annotations: strings().optional().describe('For each Sandbox and its pod.'),
    envVars: strings().optional().describe('For the commands that the runtime starts.'),
    envFrom: z
      .array(z.object({ secretRef: z.object({ name: secretName }).describe('A Secret.') }))
      .max(MAX_ENV_SECRETS)
      .optional()
      .describe('Secrets whose entries become env vars, under `envVars`. Needs `accessTokenKey`.'),
    accessTokenKey: z
      .object({ name: secretName, key: z.string().min(1).max(253).describe('Its entry.') })
      .optional()
      .describe(
        "A Secret's entry that the access tokens derive from, so that no annotation has them.",
      ),
    skipInitRuntime: z
      .boolean()
      .default(false)
      .describe('Leaves the runtime without a token, so that it serves nobody.'),
    inplaceUpdate: inplaceUpdate.optional().describe('Changes to the first container.'),
    reserveFailedSandbox: z
      .boolean()
      .optional()
      .describe('Keeps the sandboxes that failed, for a look.'),
    runtimes: runtimes.optional().describe("Has no effect: the pool's are used."),
    dynamicVolumesMount: z
      .array(mount)
      .meta({
        description: 'PersistentVolumes to mount in the first container.',
        'x-kubernetes-list-type': 'map',
        'x-kubernetes-list-map-keys': ['mountPath'],
      })
      .optional(),
    pauseTime: time().optional().describe('When the sandboxes are paused.'),
    autoPausePolicy: autoPausePolicy.optional().describe("Replaces the pool's."),
    probes: probes.optional().describe("Merged with the pool's by name."),
  })
  .describe('What to claim.');

const status = z
  .object({
    observedGeneration,
    phase: z
      .enum(['Claiming', 'Completed'])
      .optional()
      .describe('Completed is final: a sandbox that is lost later is not replaced.'),
    message: z.string().optional().describe('How it went, or what holds it up.'),
    claimedReplicas: countField('How many sandboxes it has delivered.'),
    claimStartTime: time().optional().describe('When claiming began.'),
    completionTime: time().optional().describe('When it ended.'),
    conditions: conditions().optional().describe('Completed, TimedOut and InplaceUpdate.'),
  })
  .describe('What was claimed.');

export const SANDBOX_CLAIM = {
  kind: 'SandboxClaim',
  plural: 'sandboxclaims',
  shortNames: ['sbc'],
  description: 'Takes sandboxes from a pool, and labels them `agents.kruise.io/claim-name`.',
  spec,
  status,
  columns: [
    { name: 'Phase', type: 'string', jsonPath: '.status.phase' },
    { name: 'Template', type: 'string', jsonPath: '.spec.templateName' },
    { name: 'Desired', type: 'integer', jsonPath: '.spec.replicas' },
    { name: 'Claimed', type: 'integer', jsonPath: '.status.claimedReplicas' },
    AGE,
  ],
} as const satisfies Kind;

export type SandboxClaim = ObjectOf<typeof SANDBOX_CLAIM>;
export type SandboxClaimStatus = z.output<typeof status>;
