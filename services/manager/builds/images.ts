import type { BuildSettings } from '../../../crds/settings.ts';
import { DomainError } from '../../platform/errors.ts';
import { parseImageReference, repositoryOf } from '../../platform/image-reference.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { ignoring } from '../../platform/kube/errors.ts';
import { CONFIG_MAPS } from '../../platform/kube/resources.ts';
import { digestOf, hexOf, LOCAL_IMAGES } from '../../protocol/saved-state.ts';

const E2B_BASE = 'docker.io/e2bdev/base';
/** containerd takes `sha256:ab` for whichever image's ID starts so. */
const NOT_BY_NAME = ['docker.io/library/sha256', LOCAL_IMAGES.slice(0, -1)];

const matches = (patterns: readonly string[], repository: string): boolean =>
  patterns.some((each) =>
    each.endsWith('*') ? repository.startsWith(each.slice(0, -1)) : repository === each,
  );

/** Refuses a name that containerd would match against the images that the node holds for others. */
export function refuseUnnamed(image: string): void {
  if (!NOT_BY_NAME.includes(repositoryOf(image))) return;
  throw new DomainError('invalid', `'${image}' is not the name of an image in a registry`);
}

/** Whether `builds.images` allows an image. */
export const isListed = ({ images }: BuildSettings, image: string): boolean =>
  matches(images, repositoryOf(image));

/** Refuses an image that it does not. */
export function refuseUnlisted(settings: BuildSettings, image: string): void {
  if (isListed(settings, image)) return;
  const allowed = ['e2bdev/base', ...settings.images].join(', ');
  throw new DomainError(
    'forbidden',
    `Builds cannot start from '${image}'. builds.images allows: ${allowed}`,
  );
}

/**
 * Decides which image a name means for a build, and how it is pulled. The registry is asked each
 * time, since the node may hold a private image that another team has pulled. Only the base image
 * is pulled with the operator's secrets.
 */
export function imageFor(settings: BuildSettings, image: string): BuildSettings['base'] {
  const reference = parseImageReference(image);
  if (!reference) throw new DomainError('invalid', `'${image}' is not the name of an image`);
  const isLatest = (reference.tag ?? 'latest') === 'latest' && !reference.digest;
  if (repositoryOf(image) === E2B_BASE && isLatest) return settings.base;
  refuseUnnamed(image);
  refuseUnlisted(settings, image);
  const isLocal = matches(settings.localImages, repositoryOf(image));
  return { image, pullPolicy: isLocal ? 'Never' : 'Always', pullSecrets: [] };
}

const PRIVATE_IMAGE_LABELS = { 'sandbar.dev/private-image': '1' };

const privateImageName = (image: string): string =>
  `sandbar-private-${hexOf(digestOf(repositoryOf(image))).slice(0, 32)}`;

/**
 * The repositories that a build has had a login for. A create that names one must pull it, and so
 * prove its access. Nodes keep images long, so none is forgotten.
 */
export class PrivateImages {
  constructor(
    private readonly kube: Kube,
    private readonly namespace: string,
  ) {}

  async add(image: string): Promise<void> {
    const metadata = {
      namespace: this.namespace,
      name: privateImageName(image),
      labels: PRIVATE_IMAGE_LABELS,
    };
    const data = { repository: repositoryOf(image) };
    await this.kube.create(CONFIG_MAPS, { metadata, data }).catch(ignoring(409));
  }

  async has(image: string): Promise<boolean> {
    return !!(await this.kube.get(CONFIG_MAPS, `${this.namespace}/${privateImageName(image)}`));
  }
}
