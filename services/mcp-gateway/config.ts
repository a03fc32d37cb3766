// Reads the `mcp` option, which the SDKs pass to `mcp-gateway --config` as JSON.
// It holds credentials, so no error here quotes a value.
import { z } from 'zod';
import { describeIssues } from '../platform/errors.ts';
import { CATALOG, type CatalogEntry, type OptionUse } from './catalog.ts';

/** Each server is a process, and all of them start at once. */
const MAX_SERVERS = 64;

const REPOSITORY_NAME = /^github\/(\w[\w-]*\/(?!\.\.?$)[\w.-]+)$/;

/** Where a server's code comes from. A repository is `<owner>/<name>` on GitHub. */
export type Source = { readonly entry: CatalogEntry } | { readonly repository: string };

/** One server that was asked for. */
export interface ServerConfig {
  readonly name: string;
  readonly source: Source;
  /** For a repository: shell commands, run at its root. */
  readonly installCmd?: string;
  readonly runCmd?: string;
  readonly args: string[];
  readonly env: Record<string, string>;
  /** Made before it starts. */
  readonly folders: string[];
  /** The values that may be credentials, by the name of their option or variable. */
  readonly secrets: Record<string, string>;
}

const Text = z.string().refine((text) => !text.includes('\0'), 'must have no NUL character');
const Scalar = z.union([Text, z.number(), z.boolean()], 'must be a string, number or boolean');
const Folders = z.preprocess(
  (value) => (Array.isArray(value) ? value : [value]),
  z.array(Text.startsWith('/', 'must be an absolute path')),
);

const RepositoryOptions = z.preprocess(
  // Older Python SDKs send these two as Python spells them.
  ({ run_cmd, install_cmd, ...rest }: Record<string, unknown>) => ({
    runCmd: run_cmd,
    installCmd: install_cmd,
    ...rest,
  }),
  z.strictObject({
    runCmd: Text.min(1),
    installCmd: Text.nullish(),
    envs: z.record(z.string().regex(/^[^=\0]+$/, "must be a variable's name"), Text).nullish(),
  }),
);

const Servers = z
  .record(z.string(), z.record(z.string(), z.unknown(), 'must be an object').nullable())
  .refine((all) => Object.keys(all).length <= MAX_SERVERS, `at most ${MAX_SERVERS} servers`);

function parse<T>(schema: z.ZodType<T>, value: unknown, subject: string): T {
  const result = schema.safeParse(value);
  if (!result.success) throw new Error(`${subject}: ${describeIssues(result.error)}`);
  return result.data;
}

/** The source of the server with that name. It refuses a name that Sandbar has no server for. */
export function sourceOf(name: string): Source {
  const entry = Object.hasOwn(CATALOG, name) ? CATALOG[name] : undefined;
  if (entry) return { entry };
  const repository = REPOSITORY_NAME.exec(name)?.[1];
  if (repository) return { repository };
  throw new Error(
    `Sandbar does not support the MCP server ${JSON.stringify(name)}. ` +
      'Name one that `mcp-gateway list` prints, or a repository as github/<owner>/<name>',
  );
}

function applyOption(server: ServerConfig, option: string, use: OptionUse, given: unknown): void {
  const subject = `${server.name}.${option}`;
  if (typeof use === 'object' && 'folders' in use) {
    const folders = parse(Folders, given, subject);
    server.folders.push(...folders);
    if (use.folders === 'arguments') server.args.push(...folders);
    return;
  }

  const value = parse(Scalar, given, subject);
  if (typeof value === 'string') server.secrets[option] = value;
  if (typeof use === 'string') server.env[use] = String(value);
  else if ('only' in use) parse(z.literal(use.only), value, subject);
  else if (value === true) server.args.push(use.flag);
  else if (value !== false) server.args.push(use.flag, String(value));
}

function readServer(name: string, options: Record<string, unknown>): ServerConfig {
  const source = sourceOf(name);
  if ('repository' in source) {
    const { runCmd, installCmd, envs } = parse(RepositoryOptions, options, name);
    const env = envs ?? {};
    const commands = { runCmd, installCmd: installCmd ?? undefined };
    return { name, source, ...commands, args: [], env, folders: [], secrets: env };
  }

  const { args = [], env, options: uses = {} } = source.entry;
  const server = { name, source, args: [...args], env: { ...env }, folders: [], secrets: {} };
  for (const [option, value] of Object.entries(options)) {
    if (!Object.hasOwn(uses, option)) {
      const known = Object.keys(uses).join(', ') || 'none';
      throw new Error(`${name} has no option ${JSON.stringify(option)}. It takes ${known}`);
    }
    // The SDKs' types demand options that a server can do without, so callers pass them empty.
    if (value !== null && value !== '') applyOption(server, option, uses[option]!, value);
  }
  return server;
}

/** The servers that a config asks for. */
export function readConfig(json: string): ServerConfig[] {
  let config: unknown;
  try {
    config = JSON.parse(json);
  } catch {
    throw new Error('The config is not JSON');
  }
  const servers = Object.entries(parse(Servers, config, 'The config'));
  return servers.map(([name, options]) => readServer(name, options ?? {}));
}
