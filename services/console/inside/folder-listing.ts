// Reading the reply to `ListDir` entry by entry. Decoded whole, a hostile one of a few megabytes
// could be millions of objects.
import { fromBinary } from '@bufbuild/protobuf';
import { timestampDate } from '@bufbuild/protobuf/wkt';
import { BinaryReader } from '@bufbuild/protobuf/wire';
import type { FileEntry, FolderListing } from '../../protocol/api/inside.ts';
import { EntrySchema, FileType } from '../../protocol/proto/gen/filesystem_pb.ts';

export const LISTING_LIMITS = {
  /** As many as the runtime lists. */
  entries: 50_000,
  /** Two paths, and metadata. */
  entryBytes: 32 * 1024,
  replyBytes: 64 * 2 ** 20,
  shown: 1000,
} as const;

/** The tag of `Listing.entries`: field 1, with a length. */
const ENTRY_TAG = 0x0a;

const malformed = (problem: string) => new Error(`its listing ${problem}`);

/** The encoded entries of a `Listing`. */
async function* entriesIn(reply: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  let rest = Buffer.alloc(0);
  let received = 0;
  for await (const chunk of reply) {
    if ((received += chunk.length) > LISTING_LIMITS.replyBytes) throw malformed('is too large');
    rest = Buffer.concat([rest, chunk]);
    // A length is whole once a byte of it has no high bit.
    while (rest.length > 5 || rest.subarray(1).some((byte) => byte < 0x80)) {
      if (rest[0] !== ENTRY_TAG) throw malformed('has something other than entries');
      const reader = new BinaryReader(rest.subarray(1));
      const length = reader.uint32();
      if (length > LISTING_LIMITS.entryBytes) throw malformed('has an entry that is too large');
      const start = 1 + reader.pos;
      if (rest.length < start + length) break;
      yield rest.subarray(start, start + length);
      rest = rest.subarray(start + length);
    }
  }
  if (rest.length > 0) throw malformed('is cut short');
}

/** The start of a text, as a copy: a plain slice would keep all of it in memory. */
const startOf = (text: string, most: number): string =>
  text.length > most ? Buffer.from(text.slice(0, most)).toString() : text;

function decodeEntry(bytes: Uint8Array): FileEntry {
  const entry = fromBinary(EntrySchema, bytes, { readUnknownFields: false });
  return {
    name: startOf(entry.name, 255),
    isFolder: entry.type === FileType.DIRECTORY,
    bytes: Number(entry.size),
    permissions: startOf(entry.permissions, 16),
    owner: startOf(entry.owner, 64),
    // It is null for a time that no Date can hold.
    modifiedAt: (entry.modifiedTime && timestampDate(entry.modifiedTime).toJSON()) ?? undefined,
    linkTarget: entry.symlinkTarget && startOf(entry.symlinkTarget, 512),
  };
}

/** The first entries whose names have `search`, with folders first, and how many there are. */
export async function readFolderListing(
  reply: AsyncIterable<Uint8Array>,
  search: string,
): Promise<Omit<FolderListing, 'path'>> {
  const wanted = search.toLowerCase();
  const folders: FileEntry[] = [];
  const files: FileEntry[] = [];
  let read = 0;
  let total = 0;
  for await (const bytes of entriesIn(reply)) {
    if (++read > LISTING_LIMITS.entries)
      throw malformed(`has over ${LISTING_LIMITS.entries} entries`);
    const entry = decodeEntry(bytes);
    if (!entry.name.toLowerCase().includes(wanted)) continue;
    total++;
    const kept = entry.isFolder ? folders : files;
    if (kept.length < LISTING_LIMITS.shown) kept.push(entry);
  }
  return { items: [...folders, ...files].slice(0, LISTING_LIMITS.shown), total };
}
