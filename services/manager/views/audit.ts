// The record of each act on another's sandbox, and the route that lists them.
import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import { DAY_MS } from '../../platform/duration.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { AuditAction } from '../../protocol/api/sandboxes.ts';
import { AUDIT_ID, type AuditLog } from './audit-log.ts';
import { newScopedRouter, type ScopedState } from './scope.ts';

/** The acts that only read, and that a console repeats every few seconds. */
const LOOKS: ReadonlySet<AuditAction> = new Set(['logs', 'files', 'processes', 'ports']);
/** A look that comes later than this after the same one is recorded again. */
const LOOK_GAP_MS = 600_000;

/** Something that is about to be done to a sandbox. */
export interface Act {
  readonly action: AuditAction;
  readonly target?: string;
  readonly sandboxId: string;
  readonly team: string;
  /** The key that owns the sandbox, if one does. */
  readonly ownerId?: string;
}

type Caller = Pick<ScopedState, 'key' | 'owners' | 'requestId' | 'scope'>;

/** Whether something of this key's, or of no key's, is not the caller's own. */
export const isAnothers = ({ owners }: Pick<Caller, 'owners'>, ownerId?: string): boolean =>
  !owners.some((owner) => owner === ownerId);

/** Decides which acts leave a record, and writes it. */
export class Audit {
  readonly #looks = new LRUCache<string, { atMs: number; written: Promise<void> }>({
    max: 2000,
    ttl: LOOK_GAP_MS,
    updateAgeOnGet: true,
  });

  constructor(readonly log: AuditLog) {}

  /**
   * Resolves once an act may go ahead: at once for the caller's own sandbox, and else when its record
   * is stored. A look that goes on and on has one record a day.
   */
  async record(caller: Caller, act: Act): Promise<void> {
    // `/team` finds only the caller's own, also where old events do not say whose that was. So no team can fill the log.
    if (caller.scope.name === 'team' || !isAnothers(caller, act.ownerId)) return;
    if (!LOOKS.has(act.action)) return this.#write(caller, act);

    const name = JSON.stringify([caller.key.id, act]);
    const earlier = this.#looks.get(name);
    if (earlier && Date.now() - earlier.atMs < DAY_MS) return earlier.written;
    const written = this.#write(caller, act);
    this.#looks.set(name, { atMs: Date.now(), written });
    written.catch(() => this.#looks.delete(name));
    return written;
  }

  async #write({ key, requestId }: Caller, { target, ...act }: Act): Promise<void> {
    const kind = key.isPerson ? 'person' : 'key';
    const actor = { kind, id: key.id, name: key.name } as const;
    const record = { at: new Date().toISOString(), actor, ...act, target, requestId };
    await this.log.append(record).catch((error: unknown) => {
      const code = error instanceof DomainError ? error.code : 'unavailable';
      const message = `Nothing was done, since the audit record cannot be stored. ${messageOf(error)}`;
      throw new DomainError(code, message);
    });
    log.info({ actor, ...act }, "Acting on another's sandbox");
  }
}

export interface AuditDeps {
  readonly audit: Audit;
}

const AuditQuery = z.object({
  sandbox: z.string().max(512).optional(),
  limit: z.coerce.number().int().min(1).max(200).default(50),
  cursor: z.string().regex(AUDIT_ID, 'is not the `next` of a page').or(z.literal('')).optional(),
});

/** The audit records. A team sees those of the sandboxes that it may see. */
export const auditRoutes = ({ audit }: AuditDeps) =>
  newScopedRouter().get('/audit', (ctx) => {
    const { scope } = ctx.state;
    const { sandbox, limit, cursor } = AuditQuery.parse(ctx.query);
    const search = {
      team: scope.team,
      owners: scope.name === 'team' ? scope.owners : undefined,
      sandboxId: sandbox || undefined,
      before: cursor || undefined,
      limit,
    };
    ctx.body = audit.log.find(search, Date.now());
  });
