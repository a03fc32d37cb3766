import { z } from 'zod';
import { ImageOverride } from './image.ts';
import { tolerations } from './kubernetes.ts';
import { labels, namespace, section, size } from './values.ts';

const repositories = z.array(
  z
    .string()
    .regex(
      /^(\*|(localhost|[\w-]+[.:][\w.:-]+)(\/[a-z0-9._-]+)*\/([a-z0-9._-]+|\*))$/,
      'must be a repository with its host and no tag, such as docker.io/library/python, and may end in /*',
    ),
);

export const BuildsSection = section({
  enabled: z.boolean().default(true).describe('Whether keys may [build templates](templates.md).'),
  namespace: namespace.default('default').describe("Where an admin's builds from an image go."),
  baseImage: ImageOverride.prefault({ repository: 'sandbar-base' }).meta({
    whole: true,
    hideDefault: true,
    description: "What the SDKs' `e2bdev/base` means. `sandbar-base` when unset.",
  }),
  images: repositories
    .default(['*'])
    .describe('The other repositories that teams may build from, such as `docker.io/library/*`.'),
  localImages: repositories
    .default([])
    .describe('Those that every node has, and that are never pulled. Any team can use them.'),
  ecrEndpoint: z
    .string()
    .regex(/^https?:\/\/([a-z0-9.-]|\{region\})+(:\d+)?\/?$/, 'must be a URL with no path')
    .default('https://api.ecr.{region}.amazonaws.com')
    .describe(
      "Where the manager gets [ECR's passwords](templates.md#private-images), for `fromAWSRegistry`.",
    ),
  nodeSelector: labels.optional().describe('For the pods of a template built from an image.'),
  tolerations: tolerations.optional().meta({ whole: true, description: 'The same.' }),
  hostUsers: z
    .boolean()
    .optional()
    .describe('The same, for [volumes such as NFS](user-namespaces.md#volumes).'),
  maxCpuCount: z.int().min(1).default(8).describe('The most that a template may ask for.'),
  maxMemoryMB: z.int().min(128).default(16_384).describe('The same, in MiB.'),
  maxParallel: z.int().min(1).max(100).default(10).describe('Builds that a team runs at once.'),
  maxUpload: size.default('2Gi').describe('Of the archive of one `COPY`.'),
  maxUploadsPerTeam: size
    .optional()
    .describe(
      "Of all of a team's archives that are in the store. Five times `maxUpload` when unset.",
    ),
  timeoutMinutes: z.int().min(1).max(240).default(60).describe('For one build.'),
  cacheDays: z
    .int()
    .min(1)
    .default(7)
    .describe('How long a cached step is kept after its last use.'),
});
