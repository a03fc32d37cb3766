import { z } from 'zod';
import {
  conditions,
  countField,
  durationField,
  immutable,
  objectNameField,
  observedGeneration,
  rules,
  strings,
  time,
} from './fields.ts';
import { AGE, type Kind, type ObjectOf } from './kind.ts';

const MAX_SECRETS = 16;

const fixed = (field: string, description: string) => ({ description, ...immutable(field) });

const registryAuth = z.object({
  secrets: z
    .array(objectNameField())
    .max(MAX_SECRETS)
    .optional()
    .describe(
      'Secrets in this namespace. The first that exists with the type `kubernetes.io/dockerconfigjson` is used.',
    ),
  credentials: strings()
    .meta({
      description: 'Refused unless empty: use `secrets`.',
      ...rules(['size(self) == 0', 'Sandbar does not support inline credentials: use secrets']),
    })
    .optional(),
});

const spec = z
  .object({
    podName: objectNameField().meta(fixed('podName', "A sandbox's pod, in this namespace.")),
    containerName: objectNameField().meta(fixed('containerName', 'The container to commit.')),
    image: z.string().min(1).max(512).meta(fixed('image', 'The name and tag to push to.')),
    squashLayer: z
      .int32()
      .min(0)
      .default(0)
      .meta(fixed('squashLayer', 'Has no effect: all changes always become one layer.')),
    timeoutSeconds: z
      .int32()
      .min(0)
      .default(0)
      .meta(fixed('timeoutSeconds', 'When to give up. 0 is no limit.')),
    ttl: durationField('0s')
      .optional()
      .describe('How long after it has finished it is deleted. Unset keeps it.'),
    registryAuth: registryAuth.optional().describe('How to log in. Unset: anonymously.'),
  })
  .describe('What to push, and where.');

const status = z
  .object({
    observedGeneration,
    phase: z
      .enum(['Pending', 'Running', 'Succeeded', 'Failed'])
      .default('Pending')
      .describe('Succeeded and Failed are final.'),
    commitID: z.string().optional().describe('The name of the Commit.'),
    startTime: time().optional().describe('When it began.'),
    completionTime: time().optional().describe('When it succeeded or failed.'),
    conditions: conditions().optional().describe('CommitContainer and PushCommittedImage.'),
    containerID: z.string().optional().describe('The container that it commits.'),
    digest: z.string().optional().describe('Of the image that was pushed.'),
    failedAttempts: countField('How many tries have failed.'),
  })
  .meta({ description: 'How it went.', default: { phase: 'Pending' } });

export const COMMIT = {
  kind: 'Commit',
  plural: 'commits',
  shortNames: ['cmt'],
  description: "Pushes a sandbox's container, with its changes, to a registry as an image.",
  spec,
  status,
  columns: [
    { name: 'Phase', type: 'string', jsonPath: '.status.phase' },
    { name: 'TTL', type: 'string', jsonPath: '.spec.ttl' },
    AGE,
  ],
} as const satisfies Kind;

export type Commit = ObjectOf<typeof COMMIT>;
export type CommitStatus = z.output<typeof status>;
