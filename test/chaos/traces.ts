import { NAMES } from '../../crds/names.ts';
import { onNode } from '../../infra/local/index.ts';
import { PODS } from '../../services/platform/kube/resources.ts';
import { LOCAL_IMAGES } from '../../services/protocol/saved-state.ts';
import { forwardToStore } from '../e2e/saved-state/rig.ts';
import { kube } from '../support/cluster.ts';
import type { Site } from './site.ts';

/** Where a node keeps its copies of saved states, each in a folder that begins with its namespace. */
export const NODE_COPIES = `/var/lib/kubelet/plugins/${NAMES.csiDriver}/states`;

/** A pattern for `pgrep -f` that matches CRIU, and not the script that has it. */
export const criuPattern = (action: string) => `'/cri[u] (.* )?${action}'`;

// The cgroup `sandbar-criu` is the node's own, and stays from the first save of memory on.
const LIST = `
  find /sys/fs/cgroup -name 'sandbar-*' ! -name sandbar-criu 2>/dev/null | sed 's/^/cgroup /'
  pgrep -f ${criuPattern('(dump|restore)')} | sed 's/^/CRIU process /'
  for copy in ${NODE_COPIES}/*/; do [ ! -d $copy ] || [ -e $copy/copy.json ] || echo half-written $copy; done
  cut -d' ' -f2 /proc/mounts | grep /kubelet/pods/ | sed 's/^/mount /'
  ls -d /var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/* 2>/dev/null | sed 's/^/volume /'
  ctr -n k8s.io images list --quiet | grep ^${LOCAL_IMAGES} | sed 's/^/image /'`;

/** What the nodes hold that names neither a pod's UID nor its image. */
export async function straysOn({ nodes }: Pick<Site, 'nodes'>): Promise<string[]> {
  const found = await Promise.all(
    nodes.map(async (node) =>
      (await onNode(['sh', '-c', LIST], { node }))
        .split('\n')
        .flatMap((line) => (line ? `${line} on ${node}` : [])),
    ),
  );
  const { items } = await kube.list(PODS);
  const marks = items.flatMap(({ metadata, spec }) => [
    metadata.uid!,
    `image ${spec!.containers[0]!.image} `,
  ]);
  return found.flat().filter((line) => !marks.some((mark) => line.includes(mark)));
}

/** Without those that wait for the sweep: one that lost its reference while nobody led, or half a save. */
export async function statesOf({ namespace }: Pick<Site, 'namespace'>): Promise<string[]> {
  const { store, close } = await forwardToStore();
  const states = await store.list().finally(close);
  return states
    .filter(
      (state) => state.namespace === namespace && state.complete && state.orphanedAtMs.size === 0,
    )
    .map(({ id }) => id);
}
