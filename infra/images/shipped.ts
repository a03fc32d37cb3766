// The images that Sandbar ships. `sandbar images`, the embedded cluster and the config all read this table.
import { PORTS } from '../../crds/ports.ts';

/** A template that a pool gets by its name alone. */
interface ShippedTemplate {
  /** The pool's name, which is the template ID that the SDKs ask for. */
  readonly name: string;
  /** As in an entry of `pools`. @default none */
  readonly readyPort?: number;
  /** As in an entry of `pools`. @default that of any pool */
  readonly resources?: Partial<Record<'requests' | 'limits', Record<string, string>>>;
}

interface ShippedImage {
  /** Where `sandbar images` puts it, under the registry. */
  readonly repository: string;
  /** All in the checkout that its content depends on, besides the Dockerfile. */
  readonly sources: readonly string[];
  /**
   * A later stage that adds the heaviest parts. `sandbar images` publishes that one, and the
   * embedded cluster builds it only when asked.
   */
  readonly fullTarget?: string;
  /** For a sandbox's image. */
  readonly template?: ShippedTemplate;
}

/** What every bundle is made of, besides its service's folders. */
const BUNDLE = ['package.json', 'package-lock.json', 'tsconfig.json', 'scripts/bundle.mjs', 'crds'];

const TABLE = {
  sandbar: { repository: 'sandbar', sources: [...BUNDLE, 'scripts/build-pages.ts', 'services'] },
  base: {
    repository: 'sandbar-base',
    sources: [],
    fullTarget: 'base-full',
    template: { name: 'base' },
  },
  'code-interpreter': {
    repository: 'sandbar-code-interpreter',
    sources: [...BUNDLE, 'services/platform', 'services/protocol', 'services/interpreter'],
    fullTarget: 'code-interpreter-full',
    template: { name: 'code-interpreter-v1', readyPort: PORTS.sandbox.interpreter },
  },
  desktop: {
    repository: 'sandbar-desktop',
    sources: ['services/desktop'],
    fullTarget: 'desktop-full',
    template: { name: 'desktop', resources: { limits: { cpu: '2', memory: '4Gi' } } },
  },
  'mcp-gateway': {
    repository: 'sandbar-mcp-gateway',
    sources: [...BUNDLE, 'services/platform', 'services/mcp-gateway'],
    template: { name: 'mcp-gateway' },
  },
} satisfies Record<string, ShippedImage>;

/** The Dockerfile's target for one of the images. */
export type ImageTarget = keyof typeof TABLE;

/** Each image, by its target. */
export const SHIPPED_IMAGES: Readonly<Record<ImageTarget, ShippedImage>> = TABLE;

export const IMAGE_TARGETS = Object.keys(TABLE) as ImageTarget[];

/** The templates, each with its image's target and repository. */
export const SHIPPED_TEMPLATES = IMAGE_TARGETS.flatMap((target) => {
  const { template, repository } = SHIPPED_IMAGES[target];
  return template ? [{ ...template, target, repository }] : [];
});

/** The stage of the Dockerfile that has all of an image. */
export const fullTargetOf = (target: ImageTarget): string =>
  SHIPPED_IMAGES[target].fullTarget ?? target;
