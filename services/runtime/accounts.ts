import { appendFileSync, chownSync, existsSync, mkdirSync } from 'node:fs';
import { readOptional } from '../protocol/runtime/optional-file.ts';

/** A line of /etc/passwd. */
export interface Account {
  readonly name: string;
  readonly uid: number;
  readonly gid: number;
  readonly home: string;
  /** Absent if it has none that a person could use. */
  readonly shell?: string;
}

/** A line of /etc/group. */
interface Group {
  readonly name: string;
  readonly gid: number;
  readonly members: readonly string[];
}

const rows = (text: string) => text.split('\n').map((line) => line.split(':'));
const isId = (text = '') => /^\d{1,10}$/.test(text) && Number(text) < 2 ** 32 - 1;
const isName = (text: string) => /^[^#+-]/.test(text);
const isShell = (path: string) => path.startsWith('/') && !/\/(nologin|false)$/.test(path);

export function parsePasswd(text: string): Account[] {
  return rows(text).flatMap(([name = '', , uid, gid, , home, shell = '']) =>
    isName(name) && isId(uid) && isId(gid)
      ? {
          name,
          uid: Number(uid),
          gid: Number(gid),
          home: home?.startsWith('/') ? home : '/',
          ...(isShell(shell) && { shell }),
        }
      : [],
  );
}

export function parseGroup(text: string): Group[] {
  return rows(text).flatMap(([name = '', , gid, members]) =>
    isName(name) && isId(gid) ? { name, gid: Number(gid), members: members?.split(',') ?? [] } : [],
  );
}

// Read on every use, since a command may add an account at any time.
export const readAccounts = () => parsePasswd(readOptional('/etc/passwd'));
export const readGroups = () => parseGroup(readOptional('/etc/group'));

/** Reads the accounts once, and gives the function that names a user ID. */
export function userNames(): (uid: number) => string {
  const accounts = readAccounts();
  return (uid) => accounts.find((account) => account.uid === uid)?.name ?? String(uid);
}

const FIRST_ID = 1000;

function appendLine(path: string, line: string): void {
  const separator = /[^\n]$/.test(readOptional(path)) ? '\n' : '';
  appendFileSync(path, `${separator}${line}\n`);
}

function freeId(taken: readonly number[]): number {
  let id = FIRST_ID;
  while (taken.includes(id)) id++;
  return id;
}

/** Adds an account and its home, without the image's tools. Throws on a read-only root. */
export function addAccount(name: string): Account {
  const accounts = readAccounts();
  const groups = readGroups();
  const uid = freeId([...accounts.map(({ uid }) => uid), ...groups.map(({ gid }) => gid)]);
  const group = groups.find((group) => group.name === name);
  const gid = group?.gid ?? uid;
  const home = `/home/${name}`;
  const shell = existsSync('/bin/bash') ? '/bin/bash' : '/bin/sh';

  mkdirSync('/etc', { recursive: true });
  if (groups.length === 0) appendLine('/etc/group', 'root:x:0:');
  if (!group) appendLine('/etc/group', `${name}:x:${gid}:`);
  mkdirSync(home, { recursive: true });
  chownSync(home, uid, gid);
  if (accounts.length === 0) appendLine('/etc/passwd', `root:*:0:0::/root:${shell}`);
  appendLine('/etc/passwd', `${name}:*:${uid}:${gid}::${home}:${shell}`);
  return { name, uid, gid, home, shell };
}
