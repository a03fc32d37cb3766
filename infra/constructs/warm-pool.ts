import { ApiObject } from 'cdk8s';
import type { Construct } from 'constructs';
import { ANNOTATION } from '../../crds/labels.ts';
import { PoolAutoscaler, SandboxSet } from '../../imports/agents.kruise.io.ts';
import { imageReference, pullPolicyOf, pullSecretsOf } from '../config/image.ts';
import { parsePool, resolveProps, type ConfigProp } from '../config/index.ts';

export interface WarmPoolProps {
  /** The registry and the tag for a pool's image that is given in parts. */
  readonly image: ConfigProp<'image'>;
  /** The controller's section, for its `defaultPersistentContents`. @default none */
  readonly controller?: ConfigProp<'controller'>;
}

/** A pool of one image, given as an entry of the config's `pools`. Its name is an E2B template ID. */
export class WarmPool extends SandboxSet {
  constructor(
    scope: Construct,
    id: string,
    props: WarmPoolProps,
    entry: ConfigProp<'pools'>[number],
  ) {
    const { image: images, controller } = resolveProps(props);
    const pool = parsePool(entry);
    const { name, namespace, readyPort, podLabels: labels } = pool;
    const annotations = pool.containers
      ? { ...pool.podAnnotations, [ANNOTATION.containers]: 'true' }
      : pool.podAnnotations;
    // Any change to this template replaces every warm member, so a new release must add nothing to it.
    const container = {
      name: 'sandbox',
      image: imageReference(images, pool.image),
      imagePullPolicy: pullPolicyOf(images, pool.image),
      command: pool.command,
      env: pool.env && Object.entries(pool.env).map(([name, value]) => ({ name, value })),
      resources: pool.resources,
      startupProbe: readyPort && {
        httpGet: { path: '/health', port: readyPort },
        periodSeconds: 1,
        failureThreshold: 300,
      },
    };
    const spec = {
      containers: [container],
      terminationGracePeriodSeconds: 1,
      imagePullSecrets: pullSecretsOf(images),
      runtimeClassName: pool.runtimeClassName,
      hostUsers: pool.hostUsers,
      nodeSelector: pool.nodeSelector,
      tolerations: pool.tolerations,
      affinity: pool.affinity,
    };
    super(scope, id, {
      metadata: { name, namespace },
      spec: {
        replicas: pool.replicas,
        runtimes: pool.runtimes.map((name) => ({ name })),
        // Not left to the webhook, which may not answer yet in a first install.
        persistentContents: controller.defaultPersistentContents,
        template: { metadata: (labels ?? annotations) && { labels, annotations }, spec },
      },
    });
    if (!pool.autoscaler) return;
    // The imported class would want each number or percentage wrapped.
    new ApiObject(scope, `${id}.autoscaler`, {
      ...PoolAutoscaler.GVK,
      metadata: { name, namespace },
      spec: { scaleTargetRef: { kind: this.kind, name }, ...pool.autoscaler },
    });
  }
}
