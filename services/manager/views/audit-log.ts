import { RECORD_LABEL } from '../../../crds/labels.ts';
import { SharedReads } from '../../platform/async/shared-reads.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { DAY_MS } from '../../platform/duration.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { hasStatus, ignoring } from '../../platform/kube/errors.ts';
import { formatBytes } from '../../platform/kube/quantity.ts';
import { CONFIG_MAPS, type ConfigMap } from '../../platform/kube/resources.ts';
import { Store } from '../../platform/kube/store.ts';
import { ComputedGauge } from '../../platform/telemetry/measure.ts';
import type { AuditRecord, Page } from '../../protocol/api/sandboxes.ts';
import type { Owners } from '../keys/api-key.ts';

/** The label's value is the format's version. */
const FORMAT_LABEL = RECORD_LABEL.audit;
const NAME_PREFIX = 'sandbar-audit-';

const KEEP_DAYS = 30;
const MAX_CONFLICTS = 100;
const DEFAULT_LIMITS = { segmentBytes: 128 * 1024, totalBytes: 32 * 2 ** 20 };

const fill = new ComputedGauge({
  name: 'sandbar_audit_log_fill_ratio',
  help: "How full the audit log is. At 1, acts on others' sandboxes are refused",
});

/** A record before it has its place in the log. `ownerId` is the key of its sandbox, if one owns that. */
export type NewAuditRecord = Omit<AuditRecord, 'id'> & { readonly ownerId?: string };

/** A target is sealed, since a path or a command may hold a secret. */
type StoredRecord = Omit<NewAuditRecord, 'target'> & { readonly sealedTarget?: string };

/** One ConfigMap of the log. Its entries are named 0, 1, 2 and so on, and each is a record's JSON. */
interface Segment {
  readonly map: ConfigMap;
  readonly number: number;
  readonly lines: readonly string[];
  readonly bytes: number;
}

/** A record's ID, which is also a cursor: the number of its segment, and its place there. */
export const AUDIT_ID = /^\d{1,9}-\d{1,9}$/;

/** Which records to find. What is undefined lets all through. */
export interface AuditSearch {
  readonly team?: string;
  readonly owners?: Owners;
  readonly sandboxId?: string;
  /** Only those that are older than the record with this ID. */
  readonly before?: string;
  readonly limit: number;
}

const bytesOf = (lines: readonly string[]): number =>
  lines.reduce((sum, line) => sum + Buffer.byteLength(line), 0);

const sizeOf = (segments: readonly Segment[]): number =>
  segments.reduce((sum, { bytes }) => sum + bytes, 0);

function segmentOf(map: ConfigMap): Segment {
  const lines = Object.values(map.data ?? {});
  const number = Number(map.metadata.name.slice(NAME_PREFIX.length));
  return { map, number, lines, bytes: bytesOf(lines) };
}

const ageMsOf = (line: string | undefined, now: number): number =>
  line ? now - Date.parse((JSON.parse(line) as StoredRecord).at) : 0;

const sealingContext = (sandboxId: string): string => `audit target ${sandboxId}`;

/**
 * The audit records, in ConfigMaps of the system namespace. Every manager appends to the newest,
 * guarded by its version. A record leaves only by its age: a log that is full takes no more.
 */
export class AuditLog {
  readonly #parsed = new WeakMap<ConfigMap, Segment>();
  readonly #pending: string[] = [];
  /** Records that come during a write go into the next one together. */
  readonly #writes = new SharedReads(() => this.#write(this.#pending.splice(0)), 0);

  private constructor(
    private readonly store: Store<ConfigMap>,
    private readonly namespace: string,
    private readonly keyring: Keyring,
    private readonly limits: typeof DEFAULT_LIMITS,
  ) {}

  static async watch(
    kube: Kube,
    { namespace, keyring }: { namespace: string; keyring: Keyring },
    signal: AbortSignal,
    limits = DEFAULT_LIMITS,
  ): Promise<AuditLog> {
    const store = new Store(kube, CONFIG_MAPS, { namespace, labelSelector: `${FORMAT_LABEL}=1` });
    const auditLog = new AuditLog(await store.sync(signal), namespace, keyring, limits);
    fill.from((gauge) => gauge.set(sizeOf(auditLog.#segments()) / limits.totalBytes), signal);
    return auditLog;
  }

  /** Resolves once the API server has the record. */
  append({ target, ...record }: NewAuditRecord): Promise<void> {
    const sealedTarget = target && this.keyring.seal(target, sealingContext(record.sandboxId));
    this.#pending.push(JSON.stringify({ ...record, sealedTarget } satisfies StoredRecord));
    return this.#writes.fresh();
  }

  /** A page of the records that a search finds, newest first. */
  find(search: AuditSearch, now: number): Page<AuditRecord> {
    const items: AuditRecord[] = [];
    for (const record of this.#search(search, now)) {
      if (items.length === search.limit) return { items, next: items.at(-1)!.id };
      items.push(record);
    }
    return { items };
  }

  /** Deletes the segments whose records have all expired. */
  async deleteExpired(now: number): Promise<void> {
    for (const { map, lines } of this.#segments()) {
      const hasExpired = ageMsOf(lines.at(-1), now) > KEEP_DAYS * DAY_MS;
      if (hasExpired) await this.store.delete(map).catch(ignoring(409));
    }
  }

  *#search({ team, owners, sandboxId, before }: AuditSearch, now: number): Generator<AuditRecord> {
    const [lastNumber = Infinity, beforeIndex = 0] = before?.split('-').map(Number) ?? [];
    // A quote within a value is escaped, so this text can only be the field itself.
    const fields = Object.entries({ team, sandboxId })
      .filter(([, value]) => value !== undefined)
      .map(([name, value]) => `"${name}":${JSON.stringify(value)}`);
    for (const { number, lines } of this.#segments().reverse()) {
      if (number > lastNumber) continue;
      const end = number === lastNumber ? Math.min(beforeIndex, lines.length) : lines.length;
      for (let index = end - 1; index >= 0; index--) {
        const line = lines[index]!;
        if (!fields.every((field) => line.includes(field))) continue;
        const { ownerId, sealedTarget, ...record } = JSON.parse(line) as StoredRecord;
        if (owners && !owners.some((owner) => owner === ownerId)) continue;
        if (now - Date.parse(record.at) > KEEP_DAYS * DAY_MS) continue;
        const target = sealedTarget && this.#open(sealedTarget, record.sandboxId);
        yield { id: `${number}-${index}`, ...record, target };
      }
    }
  }

  #open(sealedTarget: string, sandboxId: string): string {
    try {
      return this.keyring.open(sealedTarget, sealingContext(sandboxId));
    } catch {
      return '(sealed with a master key that is gone)';
    }
  }

  /** All segments, oldest first. */
  #segments(): Segment[] {
    const segments = [...this.store.all()].map((map) => {
      if (!this.#parsed.has(map)) this.#parsed.set(map, segmentOf(map));
      return this.#parsed.get(map)!;
    });
    return segments.sort((a, b) => a.number - b.number);
  }

  async #write(lines: string[]): Promise<void> {
    for (let conflicts = 0; lines.length > 0;) {
      const segments = this.#segments();
      this.#requireRoom(segments, lines);
      const head = segments.at(-1);
      // A segment is deleted whole, so none takes records for more than a day.
      const isOpen =
        head &&
        head.bytes < this.limits.segmentBytes &&
        ageMsOf(head.lines[0], Date.now()) < DAY_MS;
      const open = isOpen ? head : undefined;
      const name = `${NAME_PREFIX}${open?.number ?? (head?.number ?? 0) + 1}`;
      try {
        lines.splice(0, await this.#writeSome(name, open, lines));
      } catch (error) {
        // Another manager wrote first, or has deleted the segment.
        const isConflict = hasStatus(error, 409) || (open && hasStatus(error, 404));
        if (!isConflict || ++conflicts > MAX_CONFLICTS) throw error;
        await this.store.read(`${this.namespace}/${name}`);
      }
    }
  }

  #requireRoom(segments: readonly Segment[], lines: readonly string[]): void {
    const { totalBytes } = this.limits;
    if (sizeOf(segments) + bytesOf(lines) <= totalBytes) return;
    throw new DomainError(
      'storeFull',
      `The audit log is full: it has ${formatBytes(totalBytes)} from the last ${KEEP_DAYS} days. Save and delete its oldest ConfigMaps, ${NAME_PREFIX}<n>`,
    );
  }

  /** Fills a segment, or a new one, from the start of `lines`. Returns how many it took. */
  async #writeSome(name: string, open: Segment | undefined, lines: readonly string[]) {
    const first = open?.lines.length ?? 0;
    const data: Record<number, string> = {};
    let bytes = open?.bytes ?? 0;
    let count = 0;
    for (const line of lines) {
      data[first + count++] = line;
      bytes += Buffer.byteLength(line);
      if (bytes >= this.limits.segmentBytes) break;
    }
    const metadata = { namespace: this.namespace, name, labels: { [FORMAT_LABEL]: '1' } };
    await (open ? this.store.patch(open.map, { data }) : this.store.create({ metadata, data }));
    return count;
  }
}
