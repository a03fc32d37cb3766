import type { V1PersistentVolumeClaim, V1PodTemplateSpec } from '@kubernetes/client-node';
import { z } from 'zod';
import { rules, SCHEMALESS } from './fields.ts';
import { GROUP } from './kind.ts';
import { pauseFields } from './pause.ts';
import { autoPausePolicy, probes } from './sleep.ts';

/** A list of what to add to a sandbox's pod, by name. */
export const runtimes = z.array(
  z.object({ name: z.string().describe('`agent-runtime` serves commands and files.') }),
);

/** What a SandboxTemplate holds. */
export const templateFields = {
  template: z
    .custom<V1PodTemplateSpec>()
    .meta({ ...SCHEMALESS, description: 'The pod. Its first container is the sandbox.' })
    .optional(),
  volumeClaimTemplates: z
    .array(z.custom<V1PersistentVolumeClaim>().meta(SCHEMALESS))
    .optional()
    .describe(
      'Each becomes a PersistentVolumeClaim `<name>-<sandbox>`, and a volume of its own name.',
    ),
  runtimes: runtimes.optional().describe('What Sandbar adds to the pod.'),
  ...pauseFields,
  probes: probes.optional().describe('Commands whose results become conditions.'),
  autoPausePolicy: autoPausePolicy.optional().describe('When it pauses and resumes by itself.'),
};

const templateRef = z.object({
  name: z.string().min(1).max(63).describe('Its name, in the same namespace.'),
  kind: z.enum(['SandboxTemplate']).optional().describe('Only SandboxTemplate.'),
  apiVersion: z
    .string()
    .max(64)
    .meta({
      description: `Only of ${GROUP}.`,
      ...rules([`self.startsWith('${GROUP}/')`, `must be a version of ${GROUP}`]),
    })
    .optional(),
});

/** What a Sandbox is made of. A SandboxSet has the same fields, for its members. */
export const blueprint = {
  ...templateFields,
  templateRef: templateRef
    .optional()
    .describe('A SandboxTemplate, in place of `template`. It also gives the fields left unset.'),
};
