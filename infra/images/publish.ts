import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { z } from 'zod';
import { imageReference, ImageSection } from '../config/image.ts';
import { onPath, run, runForProgress } from '../local/host/command.ts';
import { say, step } from '../local/host/progress.ts';
import { PROJECT_ROOT } from '../local/images/product.ts';
import {
  BUILDERS,
  findBuilder,
  kindPlan,
  pushPlan,
  type ImageBuilder,
  type ImagePlan,
} from './builders.ts';
import { fullTargetOf, IMAGE_TARGETS, SHIPPED_IMAGES, type ImageTarget } from './shipped.ts';
import { pin, readPins } from './tags.ts';

/** The architectures that our images can be built for. */
export const ARCHITECTURES = ['amd64', 'arm64'] as const;

interface PublishOptions {
  readonly registry: string;
  /** @default the version, and a hash of the sources */
  readonly tag?: string;
  /** @default all */
  readonly targets?: readonly ImageTarget[];
  /** @default both, or this machine's for kind */
  readonly architectures?: readonly (typeof ARCHITECTURES)[number][];
  /** A kind cluster to load the images into, in place of a push. */
  readonly kind?: string;
  /** @default the first that works */
  readonly builder?: ImageBuilder;
  readonly buildArgs?: Readonly<Record<string, string>>;
}

function imageSettings({ registry, tag }: PublishOptions) {
  const { data, error } = ImageSection.safeParse({ registry, tag, pins: {} });
  if (error) throw new Error(z.prettifyError(error));
  // Without a host, each builder would pick a registry by itself, and not the same one.
  if (!/^([^/]*[.:][^/]*|localhost)(\/|$)/.test(registry)) {
    throw new Error(`--registry must start with a host, as in registry.example.com/${registry}.`);
  }
  return data;
}

async function checkKind(cluster: string): Promise<void> {
  if (!onPath('kind')) throw new Error('--kind needs kind, which is not on the PATH.');
  const clusters = (await run(['kind', 'get', 'clusters'])).split('\n').filter(Boolean);
  if (clusters.includes(cluster)) return;
  throw new Error(
    `kind has no cluster ${JSON.stringify(cluster)}. It has: ${clusters.join(', ') || 'none'}.`,
  );
}

/**
 * Throws if a manifest list lacks an architecture. Given a base image of another one, podman and
 * buildah only warn, and build for that.
 */
function checkArchitectures(json: string, wanted: readonly string[]): void {
  const { manifests }: { manifests: { platform: { architecture: string } }[] } = JSON.parse(json);
  const missing = wanted.filter(
    (each) => !manifests.some(({ platform }) => platform.architecture === each),
  );
  if (missing.length === 0) return;
  throw new Error(`It made no image for ${missing.join(' or ')}. Does NODE_IMAGE have one?`);
}

/** Runs a plan in a scratch folder, and returns the reference that pins what it built. */
async function runPlan(
  architectures: readonly string[],
  planIn: (scratch: string) => ImagePlan,
): Promise<string> {
  const scratch = await mkdtemp(path.join(tmpdir(), 'sandbar-image-'));
  const { build, inspect, deliver, pinned, cleanUp } = planIn(scratch);
  try {
    await runForProgress(build);
    if (inspect) checkArchitectures(await run(inspect), architectures);
    for (const command of deliver) await runForProgress(command);
    return await pinned();
  } finally {
    // After a failed build there may be nothing to remove.
    if (cleanUp) await run(cleanUp).catch(() => {});
    await rm(scratch, { recursive: true });
  }
}

/** Builds the Dockerfile's targets, pushes them or loads them into kind, pins them, and returns their names. */
export async function publishImages(options: PublishOptions): Promise<string[]> {
  const { kind, buildArgs = {}, targets = IMAGE_TARGETS } = options;
  const settings = imageSettings(options);
  // A damaged file should not cost a build.
  readPins();
  const own = process.arch === 'arm64' ? 'arm64' : 'amd64';
  const architectures = options.architectures ?? (kind === undefined ? ARCHITECTURES : [own]);
  if (kind !== undefined) {
    if (architectures.length > 1)
      throw new Error('--kind takes one architecture: that of its nodes.');
    await checkKind(kind);
  }
  const builder = await findBuilder(options.builder ? [options.builder] : BUILDERS);

  const references = [];
  for (const target of targets) {
    const reference = imageReference(settings, { repository: SHIPPED_IMAGES[target].repository });
    const flags = [
      `--target=${fullTargetOf(target)}`,
      `--platform=${architectures.map((each) => `linux/${each}`).join()}`,
      ...Object.entries(buildArgs).map(([name, value]) => `--build-arg=${name}=${value}`),
      PROJECT_ROOT,
    ];
    const image = { reference, flags };
    const pinned = await step(
      `Building ${reference} for ${architectures.join(' and ')} with ${builder}`,
      () =>
        runPlan(architectures, (scratch) =>
          kind === undefined
            ? pushPlan(builder, image, scratch)
            : kindPlan(builder, image, kind, scratch),
        ),
    );
    say(`    Pinned as ${pinned} in ${pin(reference, pinned)}`);
    references.push(reference);
  }
  return references;
}
