// What the console's server gives its pages under `/inside/{team|admin}/{id}`.
import type { ListeningPort } from '../runtime/inspection.ts';
import type { RuntimeAccess } from './sandboxes.ts';

export type { ProcessListing, ProcessSignal, SandboxProcessInfo } from '../runtime/inspection.ts';

/** `GET ports`. */
export interface OpenPorts extends Pick<RuntimeAccess, 'portsNeedToken' | 'exposesLoopback'> {
  readonly items: readonly (ListeningPort & { readonly url: string })[];
  readonly total: number;
}

export interface FileEntry {
  readonly name: string;
  /** True for a link to a folder too. */
  readonly isFolder: boolean;
  readonly bytes: number;
  readonly permissions: string;
  readonly owner: string;
  readonly modifiedAt?: string;
  readonly linkTarget?: string;
}

/** `GET files?path=&search=`: the first entries whose names have `search`, folders first. */
export interface FolderListing {
  /** Absolute. Without a `path` it is where the sandbox's commands start. */
  readonly path: string;
  readonly items: readonly FileEntry[];
  readonly total: number;
}

/** The `error_code` of `PUT files/content` for a name that is taken, unless it has `overwrite=true`. */
export const FILE_EXISTS = 'file_exists';

export interface TerminalSize {
  readonly cols: number;
  readonly rows: number;
}

/** A page's text messages on the WebSocket `terminal`. Its binary ones are what is typed. */
export type TerminalRequest =
  | ({ readonly type: 'resize' } & TerminalSize)
  /** It has shown this many more bytes. Output waits for a page that is far behind. */
  | { readonly type: 'shown'; readonly bytes: number }
  | ({ readonly type: 'proof' } & TerminalProof);

/** The server's text messages. Its binary ones are the shell's output. */
export type TerminalNotice =
  | { readonly type: 'started' }
  /** The page is to send the answer of `GET terminal/proof?challenge=`, or the shell ends. */
  | { readonly type: 'challenge'; readonly challenge: string }
  | { readonly type: 'ended'; readonly message: string };

/** Shows that the page's session may still use the sandbox. */
export interface TerminalProof {
  readonly proof: string;
}

/** The largest message that a page may send. */
export const MAX_TERMINAL_MESSAGE_BYTES = 64 * 1024;
