import { LAUNCHER } from './layout.ts';

/** The container's command in a template that was built from an image. It only waits. */
export const IDLE_COMMAND: readonly string[] = [LAUNCHER, 'idle'];

/** The user, the working directory and the variables of a template's commands. */
export interface BuildContext {
  readonly user: string;
  /** @default the user's home */
  readonly workdir?: string;
  readonly env: Readonly<Record<string, string>>;
}

/** A template's start command, and the command that passes once what it started is ready. */
export interface StartCommands {
  readonly startCmd?: string;
  readonly readyCmd?: string;
}

/**
 * The argument of `launcher build <json>`, which the controller runs as root in a build's sandbox.
 * The answer, on stdout, is the `BuildContext` after the call, or `{error}`. That to `begin` also has
 * `sealedEnv`, if the base had such a file, and each has `hasStart`. What goes to stderr is for the build's log.
 */
export type BuilderCall =
  | { readonly verb: 'begin' | 'continue' }
  | { readonly verb: 'ENV' | 'WORKDIR' | 'USER' | 'COPY'; readonly args: readonly string[] }
  | { readonly verb: 'inherit'; readonly env: BuildContext['env'] }
  | ({ readonly verb: 'finish' } & StartCommands);

/**
 * The variables of a template that was built while they were kept from its sandboxes, as
 * `<key version>.<sealed JSON>`. They may be secrets, so they stay only for builds that start from it.
 */
export const SEALED_ENV_FILE = '/etc/sandbar/variables.sealed';

/** The path in a build's sandbox that the archive of a COPY is uploaded to. */
export const COPY_ARCHIVE = '/.sandbar-copy/archive';

/**
 * The statuses of `/health` while a template's ready command has not passed, and once it never
 * will.
 */
export const STARTUP_STATUS = { waiting: 503, failed: 424 } as const;

/**
 * The runtime's route that runs the template's start and ready commands in a build's sandbox. It takes
 * a POST with the access token and no body. What they start stays, for a save of the sandbox's memory.
 */
export const TEMPLATE_START_PATH = '/template/start';

/** The lines of JSON in its reply: text for the build's log, and last the outcome. */
export type TemplateStartLine =
  { readonly log: string } | { readonly ready: true } | { readonly error: string };
