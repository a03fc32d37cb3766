// Edits a copy of a memory image for the container that it is restored into.
import { posix } from 'node:path';
import { clearField } from '@bufbuild/protobuf';
import {
  CoreSchema,
  FiltersSchema,
  InventorySchema,
  ObjectIdsSchema,
  OpenFileSchema,
  RegularFileSchema,
  type Process,
  type RegularFile,
} from '../proto/gen/criu_pb.ts';
import { demandHarmlessFiles, narrow, swapFilters, type Confinement } from './confinement.ts';
import { inBatches, threadsOf, type MemoryImage, type SourceRecord } from './image.ts';
import { linkToLauncher } from './programs.ts';
import { closeOutsidePeers, fitIpSockets, type ConnectionLock } from './sockets.ts';

/** The container that an image is fitted to. What is costly to find out is asked for only if need be. */
interface Target {
  readonly confinement: Confinement;
  readonly mountPoints: readonly string[];
  readonly filters: () => Promise<Uint8Array[]>;
  readonly addresses: () => Promise<readonly string[]>;
}

/** Keeps CRIU from making a user namespace. The preloaded library joins the container's. */
async function fitInventory(image: MemoryImage, source: SourceRecord): Promise<void> {
  const { file, entry } = await image.readOne('inventory', InventorySchema);
  const tree = await image.readOne(`ids-${source.supervisorPid}`, ObjectIdsSchema);
  if (entry.ownIds) entry.ownIds.userNamespace = tree.entry.userNamespace;
  await image.replace(InventorySchema, file);
}

async function fitFilters(image: MemoryImage, source: SourceRecord, target: Target): Promise<void> {
  if (source.filterCount === 0) return;
  const [programs, { file, entry }] = await Promise.all([
    target.filters(),
    image.readOne('seccomp', FiltersSchema),
  ]);
  swapFilters(entry.each, source.filterCount, programs);
  await image.replace(FiltersSchema, file);
}

async function fitThread(image: MemoryImage, id: number, target: Target): Promise<void> {
  const { file, entry } = await image.readOne(`core-${id}`, CoreSchema);
  if (narrow(entry, target.confinement)) await image.replace(CoreSchema, file);
}

/**
 * Whether an open file may have another size by now, as /etc/hosts or a log on a shared volume.
 * A program or a library may not: it is mapped, and other code would then run in its place.
 */
function mayHaveChanged({ path, mode }: RegularFile, mountPoints: ReadonlySet<string>): boolean {
  const name = Buffer.from(path).toString();
  if (mode & 0o111 || /\.(so(\.\d+)*|node)$/.test(name)) return false;
  for (let above = name; above.length > 1; above = posix.dirname(above)) {
    if (mountPoints.has(above)) return true;
  }
  return false;
}

async function fitOpenFiles(image: MemoryImage, source: SourceRecord, target: Target) {
  const list = await image.read('files', OpenFileSchema);
  demandHarmlessFiles(list.entries);
  // Only one of the two may have a file of its own over one of the kernel's, such as /proc/meminfo.
  const mountPoints = new Set([...source.mountPoints, ...target.mountPoints]);
  for (const { regular } of list.entries) {
    if (regular && mayHaveChanged(regular, mountPoints)) {
      clearField(regular, RegularFileSchema.field.size);
    }
  }
  const launcher = await linkToLauncher(image, source.launcherCopies, list.entries);
  const entries = [...closeOutsidePeers(list.entries), launcher];
  const lock = await fitIpSockets(image, entries, target.addresses);
  await image.replace(OpenFileSchema, { ...list, entries });
  return lock;
}

/** Makes the edits, and returns the lock that the image's connections need, if any. */
export async function fitImage(
  image: MemoryImage,
  source: SourceRecord,
  processes: readonly Process[],
  target: Target,
): Promise<ConnectionLock | undefined> {
  const threads = processes.flatMap(threadsOf);
  const [lock] = await Promise.all([
    fitOpenFiles(image, source, target),
    fitInventory(image, source),
    fitFilters(image, source, target),
    inBatches(threads, (id) => fitThread(image, id, target)),
  ]);
  return lock;
}
