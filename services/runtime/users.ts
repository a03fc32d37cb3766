import { resolve } from 'node:path';
import { readOptional } from '../protocol/runtime/optional-file.ts';
import { addAccount, readAccounts, readGroups, type Account } from './accounts.ts';
import { RuntimeError, toRuntimeError } from './errors.ts';
import type { RuntimeLog } from './log.ts';

/** An account that requests can act as. */
export interface User extends Account {
  /** Whether it is the runtime's own user, for whom no identity or ownership needs to change. */
  readonly isSelf: boolean;
}

/** The account that E2B's SDKs act as unless they name another. */
export const DEFAULT_USER = 'user';

/** CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_KILL, CAP_SETGID and CAP_SETUID. */
const NEEDED_CAPABILITIES = 0b1110_0011;

function canActForOthers(): boolean {
  const lowByte = /^CapEff:\s*\w*(\w\w)$/m.exec(readOptional('/proc/self/status'))?.[1] ?? '0';
  return (parseInt(lowByte, 16) & NEEDED_CAPABILITIES) === NEEDED_CAPABILITIES;
}

function ownAccount(containerHome: string | undefined): Account {
  const uid = process.getuid!();
  const listed = readAccounts().find((account) => account.uid === uid);
  return {
    name: listed?.name ?? (uid === 0 ? 'root' : String(uid)),
    uid,
    gid: process.getgid!(),
    home: containerHome || (listed?.home ?? '/'),
    shell: listed?.shell,
  };
}

/** The users that requests can act as. */
export class Users {
  readonly #self: User;
  readonly #privileged = canActForOthers();
  /** What the pod grants, such as its `fsGroup`, as opposed to what the image gives root. */
  readonly #podGroups: readonly number[];

  constructor(containerHome: string | undefined) {
    this.#self = { ...ownAccount(containerHome), isSelf: true };
    const own = [this.#self.gid, ...listedGroups(this.#self)];
    this.#podGroups = process.getgroups!().filter((gid) => !own.includes(gid));
  }

  /** The container's own user. */
  get self(): User {
    return this.#self;
  }

  /** Gives the image the account that E2B's users expect, where it can. */
  addDefaultUser(log: RuntimeLog): void {
    if (!this.#privileged || this.#lookUp(DEFAULT_USER)) return;
    try {
      addAccount(DEFAULT_USER);
    } catch (error) {
      log.write('warn', `The account "${DEFAULT_USER}" could not be added`, {
        reason: toRuntimeError(error).message,
        defaultUser: this.#self.name,
      });
    }
  }

  /** Finds the user of that name, or the default user. Throws if the runtime cannot act as it. */
  find(name: string | undefined): User {
    if (name === undefined) return this.#lookUp(DEFAULT_USER) ?? this.#self;
    const user = this.#lookUp(name);
    if (user) return user;
    throw new RuntimeError(
      'unauthenticated',
      this.#privileged
        ? `invalid username: '${name}' has no account in the sandbox`
        : `the container runs as '${this.#self.name}' and lacks the privileges to act as '${name}'`,
    );
  }

  /** The groups of a user's processes, with the primary one first. */
  groupsOf(user: User): number[] {
    return [...new Set([user.gid, ...listedGroups(user), ...this.#podGroups])];
  }

  #lookUp(name: string): User | undefined {
    if (name === this.#self.name) return this.#self;
    const account = readAccounts().find((account) => account.name === name);
    if (!account) return undefined;
    const isSelf = account.uid === this.#self.uid;
    return isSelf || this.#privileged ? { ...account, isSelf } : undefined;
  }
}

function listedGroups({ name }: Account): number[] {
  return readGroups().flatMap(({ gid, members }) => (members.includes(name) ? gid : []));
}

/** Who a request acts as, and where. */
export interface ActingUser {
  readonly user: User;
  readonly defaultWorkdir?: string;
}

/**
 * Makes a request's path absolute. An empty one means the default workdir. `~` and relative paths
 * start at home, never at the workdir.
 */
export function resolvePath(given: string, { user, defaultWorkdir }: ActingUser): string {
  const path = given || (defaultWorkdir ?? '');
  if (path.includes('\0')) throw new RuntimeError('invalid', 'a path must not hold NUL');
  if (/^~[^/]/.test(path)) {
    throw new RuntimeError('invalid', `cannot expand '${path}': only ~ and ~/ name a home`);
  }
  return resolve(user.home, path.replace(/^~/, '.'));
}

/** The user that an RPC names, as `Basic base64("<user>:")`. */
export function parseBasicUsername(authorization: string | null): string | undefined {
  const credentials = /^Basic +(\S+)$/i.exec(authorization ?? '')?.[1];
  return credentials && (Buffer.from(credentials, 'base64').toString().split(':')[0] || undefined);
}
