// The images that the embedded cluster runs: the bases, and the project's own. Each build returns an
// image's ID.
import path from 'node:path';
import { fullTargetOf, SHIPPED_IMAGES, type ImageTarget } from '../../images/shipped.ts';
import { condaPath, installConda } from '../parts/conda.ts';
import { installDebian, toolsPath } from '../parts/debian.ts';
import { buildOnce, hashFiles } from './buildah.ts';

/**
 * The pause container's image. containerd is told this name before the image is built, so it has no
 * content tag.
 */
export const PAUSE_IMAGE = 'localhost/pause:latest';

const BASES_DOCKERFILE = path.join(import.meta.dirname, 'bases.Dockerfile');

// Each context is a folder of the cache, whose name already stands for its content.
const buildBase = (target: string, context: string, buildArgs?: Record<string, string>) =>
  buildOnce(target, { dockerfile: BASES_DOCKERFILE, context, target, buildArgs }, () => context);

export const buildPause = () => buildBase('pause', path.join(toolsPath(), 'usr/bin'));

export const buildSeaweed = async () =>
  buildBase('seaweedfs', condaPath('store', 'bin'), { DEBIAN_IMAGE: await buildDebian() });

export const buildDebian = async () => buildBase('debian', await installDebian());

/** The build arguments that put a Dockerfile on the local base images. */
export async function baseImages() {
  const [DEBIAN_IMAGE] = await Promise.all([buildDebian(), installConda('node')]);
  return { DEBIAN_IMAGE, NODE_IMAGE: await buildBase('node', condaPath('node'), { DEBIAN_IMAGE }) };
}

export const PROJECT_ROOT = path.resolve(import.meta.dirname, '../../..');

/**
 * Builds one of the project's images and returns its ID.
 * @param full with its heaviest parts, as `sandbar images` publishes it
 */
export async function buildProduct(image: ImageTarget, { full = false } = {}): Promise<string> {
  const dockerfile = path.join(PROJECT_ROOT, 'Dockerfile');
  const target = full ? fullTargetOf(image) : image;
  const { NODE_IMAGE } = await baseImages();
  const spec = { dockerfile, context: PROJECT_ROOT, target, buildArgs: { NODE_IMAGE } };
  return buildOnce(target, spec, () => hashFiles(PROJECT_ROOT, SHIPPED_IMAGES[image].sources));
}
