import { join } from 'node:path';
import type { ImageTarget } from '../../infra/images/shipped.ts';
import { Cluster } from '../../infra/local/cluster.ts';
import { imageRef, loadImage } from '../../infra/local/images/load.ts';
import { buildProduct } from '../../infra/local/images/product.ts';
import { buildImage } from '../../infra/local/index.ts';
import { SANDBOX_SETS } from '../../services/domain/kinds.ts';
import { kube } from '../support/cluster.ts';

const built = new Map<string, Promise<string>>();

async function imageOfPool(name: string) {
  const pool = await kube.get(SANDBOX_SETS, `default/${name}`);
  return pool.spec.template.spec.containers[0].image;
}

export const baseImage = () => imageOfPool('base');
export const interpreterImage = () => imageOfPool('code-interpreter-v1');

/** Builds one of the images that Sandbar ships, and loads it into the cluster. */
export async function shippedImage(target: ImageTarget, options?: { full: boolean }) {
  const id = await buildProduct(target, options);
  return loadImage(new Cluster(), id, imageRef(target, id));
}

/** Builds the folder of that name under images/, once, and loads it into the cluster. */
export function testImage(name: string, buildArgs?: Record<string, string>) {
  const context = join(import.meta.dirname, 'images', name);
  if (!built.has(name)) built.set(name, buildImage({ context, buildArgs }));
  return built.get(name);
}

/** The code interpreter's image, with the programs of images/workloads. */
export const workloadsImage = async () =>
  testImage('workloads', { INTERPRETER_IMAGE: await buildProduct('code-interpreter') });
