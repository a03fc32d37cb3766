import * as pulumi from '@pulumi/pulumi';
import { apiUrl, consoleUrl, parseConfig, type ConfigInput } from '../config/index.ts';
import { manifestsOf } from '../sandbar.ts';
import {
  annotated,
  isRetained,
  readAdminKey,
  register,
  waves,
  type SynthesizedObject,
} from './resources.ts';

/** `T`, with an Output allowed in place of any part of it. */
export type Inputs<T> = pulumi.Input<T extends object ? { [K in keyof T]: Inputs<T[K]> } : T>;

export interface SandbarArgs {
  /** As in `sandbar.yaml`. If any part is a secret, so is all that is made from the config. */
  readonly config: Inputs<ConfigInput>;
  /**
   * Lets a destroy delete the CRDs with every sandbox, the store's volume and the isolation policies.
   * Namespaces always stay.
   * @default false
   */
  readonly deleteDataOnDestroy?: boolean;
}

/**
 * A whole install, one resource for each object that `cdk8s synth` would write. To adopt what an
 * earlier destroy kept, its Kubernetes provider needs `upsertExistingObjects`.
 */
export class Sandbar extends pulumi.ComponentResource {
  /** `E2B_API_URL`. */
  readonly apiUrl: pulumi.Output<string>;
  /** `E2B_DOMAIN`. */
  readonly domain: pulumi.Output<string>;
  /** `E2B_API_KEY`, as a secret. */
  readonly adminKey: pulumi.Output<string>;
  /** The web console's address, unless it is switched off. */
  readonly consoleUrl: pulumi.Output<string | undefined>;

  constructor(name: string, args: SandbarArgs, options?: pulumi.ComponentResourceOptions) {
    super('sandbar:index:Sandbar', name, {}, options);
    const input = pulumi.output(args.config as object) as pulumi.Output<object>;
    const install = input.apply(async (given) => {
      const config = parseConfig(given);
      const secret = await pulumi.isSecret(input);

      let previous: pulumi.CustomResource[] = [];
      const all: pulumi.CustomResource[] = [];
      for (const wave of waves(manifestsOf(given as ConfigInput) as SynthesizedObject[][])) {
        const dependsOn = previous;
        previous = wave.map((object) => {
          const retainOnDelete = isRetained(object, args.deleteDataOnDestroy);
          const options = { parent: this, dependsOn, retainOnDelete, secret };
          return register(name, annotated(object), options);
        });
        all.push(...previous);
      }
      const adminKey = readAdminKey(name, config, { parent: this, after: all });
      return {
        apiUrl: apiUrl(config),
        domain: config.domain,
        adminKey,
        consoleUrl: config.console.enabled ? consoleUrl(config) : undefined,
      };
    });

    this.apiUrl = install.apiUrl;
    this.domain = install.domain;
    this.adminKey = pulumi.secret(install.apply(({ adminKey }) => adminKey));
    this.consoleUrl = install.apply(({ consoleUrl }) => consoleUrl);
    this.registerOutputs({
      apiUrl: this.apiUrl,
      domain: this.domain,
      adminKey: this.adminKey,
      consoleUrl: this.consoleUrl,
    });
  }
}
