import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { createServer, type Http2Server } from 'node:http2';
import { Code, ConnectError, type ConnectRouter } from '@connectrpc/connect';
import { connectNodeAdapter } from '@connectrpc/connect-node';
import { z } from 'zod';
import { NAMES } from '../../../crds/names.ts';
import { describeIssues, messageOf } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import {
  Digest,
  DnsLabel,
  LOCAL_IMAGES,
  StateId,
  type RestoreAttributes,
} from '../../protocol/saved-state.ts';
import type { InPlaceRestores } from '../in-place/restore.ts';
import { Node } from '../proto/gen/csi_pb.ts';
import { Registration } from '../proto/gen/registration_pb.ts';
import type { Restores } from '../saved-state/restore.ts';
import type { CaBundles } from './ca-bundles.ts';
import { issuePodCertificate } from './pod-certificate.ts';
import type { RestoreRequest, RuntimeVolumes } from './volumes.ts';

const MAX_CONNECTIONS = 1024;
const MAX_MESSAGE_BYTES = 4 * 2 ** 20;
const SETTINGS = { maxConcurrentStreams: 100, maxHeaderListSize: 16_384 };
/** How long a connection may be silent. The kubelet times a call out after two minutes. */
const SILENCE_MS = 600_000;
const POD_NAMESPACE = 'csi.storage.k8s.io/pod.namespace';

interface CsiDeps {
  readonly nodeName: string;
  readonly socketPath: string;
  readonly volumes: RuntimeVolumes;
  readonly restores: Restores;
  readonly inPlace: InPlaceRestores;
  readonly caBundles: CaBundles;
  readonly onRegistered: () => void;
}

const refuse = (message: string): ConnectError => new ConnectError(message, Code.InvalidArgument);

/**
 * For `catch`: fails with the error's message, which Connect would hide and the kubelet puts in the
 * pod's events.
 */
function disclose(error: unknown): never {
  throw new ConnectError(messageOf(error), Code.Internal);
}

/**
 * For `catch`: fails as `Unavailable`. After that, unlike `Internal`, the kubelet unpublishes the
 * volume if its pod is deleted.
 */
function postpone(error: unknown): never {
  throw new ConnectError(messageOf(error), Code.Unavailable);
}

/**
 * Checks that an ID is one that the kubelet made. It becomes a file name, and a PersistentVolume
 * can name any.
 */
function inlineVolumeId(id: string): string {
  if (!/^csi-[0-9a-f]{64}$/.test(id)) throw refuse('The runtime is only an inline volume');
  return id;
}

const StateToRestore = z.object({
  namespace: DnsLabel,
  id: StateId,
  digest: Digest,
  newBase: z
    .string()
    .refine((name) => !name.startsWith(LOCAL_IMAGES), 'must not be a saved state')
    .optional(),
  emptyDirs: z.array(DnsLabel),
  awaitsProcesses: z.boolean(),
});

/** What the controller's `restoreInto` asked for in a runtime volume's attributes, if anything. */
function parseRestoreRequest(
  context: Partial<RestoreAttributes> & { [POD_NAMESPACE]?: string },
): RestoreRequest | undefined {
  if (context.stateId === undefined) return undefined;
  const { data, error } = StateToRestore.safeParse({
    // The kubelet writes this one, over whatever the pod says.
    namespace: context[POD_NAMESPACE],
    id: context.stateId,
    digest: context.stateDigest,
    newBase: context.stateNewBase,
    emptyDirs: context.emptyDirs ? context.emptyDirs.split(',') : [],
    awaitsProcesses: context.awaitsProcesses === 'true',
  });
  if (data) return data;
  throw refuse(`Bad state to restore: ${describeIssues(error)}`);
}

/** A CSI driver that registers itself with the kubelet, on one socket and with no sidecar. */
export const csiRoutes =
  ({ nodeName, socketPath, volumes, restores, inPlace, caBundles, onRegistered }: CsiDeps) =>
  (router: ConnectRouter): void => {
    router.service(Registration, {
      getInfo: () => ({
        type: 'CSIPlugin',
        name: NAMES.csiDriver,
        endpoint: socketPath,
        supportedVersions: ['1.0.0'],
      }),
      notifyRegistrationStatus({ pluginRegistered, error }) {
        if (pluginRegistered) onRegistered();
        else log.error({ error }, 'The kubelet refused the CSI driver');
        return {};
      },
    });

    router.service(Node, {
      nodeGetInfo: () => ({ nodeId: nodeName }),
      nodeGetCapabilities: () => ({}),
      async nodePublishVolume({ volumeId, targetPath: path, readonly, volumeContext }) {
        // Every sandbox on the node runs these very files. The kubelet mounts a volume that is
        // declared read-only as such, whatever the container's own mount says.
        if (!readonly) throw refuse('The runtime volume must have readOnly: true');
        const { 'csi.storage.k8s.io/pod.uid': podUid, container } = volumeContext;
        if (!podUid || !container) throw refuse('The runtime volume must name its container');
        const id = inlineVolumeId(volumeId);
        const maxProcesses = Number(volumeContext.maxProcesses) || undefined;
        const restore = parseRestoreRequest(volumeContext);
        const containers = volumeContext.containers === 'true' || undefined;
        const volume = { id, path, podUid, container, maxProcesses, containers, restore };
        await volumes.publish(volume).catch(disclose);
        await caBundles.linkInto(volume).catch(postpone);
        if (volumeContext.mutualTls) await issuePodCertificate(volume).catch(postpone);
        await restores.complete(volume).catch(postpone);
        return {};
      },
      async nodeUnpublishVolume({ volumeId, targetPath }) {
        await volumes.unpublish(inlineVolumeId(volumeId), targetPath).catch(disclose);
        restores.release(volumeId);
        inPlace.release(volumeId);
        return {};
      },
    });
  };

/** Serves gRPC on a socket that only root on the node can reach. */
export async function serveKubelet(
  path: string,
  routes: (router: ConnectRouter) => void,
): Promise<Http2Server> {
  const handle = connectNodeAdapter({ routes, readMaxBytes: MAX_MESSAGE_BYTES });
  const server = createServer({ settings: SETTINGS }, (request, response) => {
    // The kubelet sends the socket's path as the authority, and Connect cannot make a URL of that.
    request.headers[':authority'] = 'localhost';
    handle(request, response);
  }).setTimeout(SILENCE_MS);
  server.maxConnections = MAX_CONNECTIONS;
  await rm(path, { force: true });
  await once(server.listen(path), 'listening');
  return server;
}
