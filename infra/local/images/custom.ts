import { statSync } from 'node:fs';
import path from 'node:path';
import { Cluster, type ClusterOptions } from '../cluster.ts';
import { step } from '../host/progress.ts';
import { requireRunning } from '../node/node.ts';
import { buildDockerfile, exportImage } from './buildah.ts';
import { imageRef, loadImage } from './load.ts';
import { baseImages, buildProduct } from './product.ts';

export interface ImageOptions extends ClusterOptions {
  /** The folder that the build may copy from. */
  readonly context: string;
  /** @default `Dockerfile` in the context */
  readonly dockerfile?: string;
  /** @default the last stage */
  readonly target?: string;
  readonly buildArgs?: Readonly<Record<string, string>>;
}

/** The absolute paths of a build's context and its Dockerfile. Throws if either is missing. */
function locate(options: ImageOptions) {
  const context = path.resolve(options.context);
  const dockerfile = path.resolve(options.dockerfile ?? path.join(context, 'Dockerfile'));
  const stat = (file: string) => statSync(file, { throwIfNoEntry: false });
  if (!stat(context)?.isDirectory())
    throw new Error(`The build context ${context} is not a folder.`);
  if (!stat(dockerfile)?.isFile()) throw new Error(`There is no Dockerfile at ${dockerfile}.`);
  return { context, dockerfile };
}

/**
 * Builds a Dockerfile, and returns the image's ID.
 * The build arguments DEBIAN_IMAGE, NODE_IMAGE and BASE_IMAGE name the local images to start from.
 */
export async function buildOnLocalImages(options: ImageOptions): Promise<string> {
  const { context, dockerfile } = locate(options);
  const { target } = options;
  const bases = { ...(await baseImages()), BASE_IMAGE: await buildProduct('base') };
  const buildArgs = { ...bases, ...options.buildArgs };
  const id = await step(`Building ${target ?? dockerfile}`, () =>
    buildDockerfile({ context, dockerfile, target, buildArgs }),
  );
  await exportImage(id);
  return id;
}

/** Builds a Dockerfile on the local images, loads the image into a running cluster, and returns its reference. */
export async function buildImage(options: ImageOptions): Promise<string> {
  const { context } = locate(options);
  const cluster = requireRunning(new Cluster(options));
  const id = await buildOnLocalImages(options);
  const words = (options.target ?? path.basename(context)).toLowerCase().match(/[a-z0-9]+/g);
  return loadImage(cluster, id, imageRef(words?.join('-') ?? 'image', id));
}
