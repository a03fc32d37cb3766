import { z } from 'zod';
import type { BuildSettings } from '../../../crds/settings.ts';
import {
  BUILD_LOG_LEVELS,
  type AwsKeys,
  type BuildLogEntry,
  type Recipe,
  type RegistryLogin,
} from '../../domain/builds/build.ts';
import type { BuildRecord } from '../../domain/builds/records.ts';
import {
  DEFAULT_TAG,
  MAX_TAGS,
  splitTemplateName,
  TEMPLATE_TAG,
  templateNameProblem,
  type TemplateName,
} from '../../domain/builds/templates.ts';
import { isCheckpointId } from '../../domain/sandbox/checkpoint.ts';
import { DomainError } from '../../platform/errors.ts';
import { nameField } from '../../platform/name-rules.ts';
import { readBuild, requestBuild, startBuild, type BuildRequestDeps } from '../builds/builds.ts';
import { refuseUnread } from './fields.ts';
import { newRouter, PATH_PREFIX, type ApiContext } from './router.ts';

const MAX_STEPS = 200;
/** Linux takes 128 KiB as one argument. */
const MAX_STEP_KIB = 100;

const fits = (value: unknown): boolean =>
  Buffer.byteLength(JSON.stringify(value)) <= MAX_STEP_KIB * 1024;

const text = z.string().regex(/^[^\0]*$/, 'cannot hold NUL');
const word = text.min(1, 'cannot be empty');
const command = text.refine(
  (given) => fits([given, given]),
  `must be at most ${MAX_STEP_KIB / 2} KiB`,
);
const mode = z.string().regex(/^[0-7]{0,4}$/, 'must be an octal mode, such as 0755');

/** The hash by which the SDKs name the archive of a COPY. */
const FilesHash = z.string().regex(/^[0-9a-f]{16,64}$/, 'must be a hash, in hex');

const step = <T extends string, A extends z.ZodType<(string | undefined)[]>>(type: T, args: A) =>
  z.object({ type: z.literal(type), args, force: z.boolean().nullish() });

const Step = z
  .discriminatedUnion(
    'type',
    [
      step('COPY', z.tuple([word, word, text.optional(), mode.optional()])).extend({
        filesHash: FilesHash,
      }),
      step('RUN', z.tuple([word, text.optional()])),
      step(
        'ENV',
        z
          .array(text)
          .refine(
            (args) => args.length > 0 && args.length % 2 === 0,
            'must be names and values, in turn',
          )
          .refine(
            (args) => args.every((arg, at) => at % 2 || /^[^=]+$/.test(arg)),
            'a name cannot be empty or hold "="',
          ),
      ),
      step('WORKDIR', z.tuple([word])),
      step('USER', z.tuple([word, z.enum(['true', 'false']).optional()])),
    ],
    'must be COPY, RUN, ENV, WORKDIR or USER',
  )
  .refine(fits, `must be at most ${MAX_STEP_KIB} KiB`);

const secret = z.string().min(1).max(16_384);

const Registry = z.discriminatedUnion('type', [
  z.object({ type: z.literal('registry'), username: secret, password: secret }),
  z.object({ type: z.literal('gcp'), serviceAccountJson: secret }),
  z.object({
    type: z.literal('aws'),
    // These two become a part of a header, and the region also of a host's name.
    awsAccessKeyId: z.string().regex(/^\w{1,128}$/, 'must be letters and digits'),
    awsRegion: z
      .string()
      .regex(/^[a-z]{2,4}(-[a-z]{1,16}){1,2}-\d$/, 'must be a region, such as eu-west-1'),
    awsSecretAccessKey: secret,
  }),
]);

const NewRecipe = z.looseObject({
  fromImage: z.string().trim().max(512).nullish(),
  fromTemplate: z.string().trim().max(512).nullish(),
  fromImageRegistry: Registry.nullish(),
  force: z.boolean().nullish(),
  steps: z.array(Step).max(MAX_STEPS).nullish(),
  startCmd: command.nullish(),
  readyCmd: command.nullish(),
});

function loginOf(registry: z.output<typeof Registry>): RegistryLogin | AwsKeys {
  if (registry.type === 'registry')
    return { username: registry.username, password: registry.password };
  if (registry.type === 'gcp')
    return { username: '_json_key', password: registry.serviceAccountJson.trim() };
  const { awsAccessKeyId, awsSecretAccessKey, awsRegion } = registry;
  return { accessKeyId: awsAccessKeyId, secretAccessKey: awsSecretAccessKey, region: awsRegion };
}

/** Reads the body that starts a build. */
export function readRecipe(body: unknown): Recipe {
  const {
    fromImage,
    fromTemplate,
    fromImageRegistry,
    force,
    steps,
    startCmd,
    readyCmd,
    ...unread
  } = NewRecipe.parse(body);
  refuseUnread(unread);
  if (fromTemplate && (fromImage || fromImageRegistry)) {
    throw new DomainError('invalid', 'fromTemplate excludes fromImage and fromImageRegistry');
  }
  const login = fromImageRegistry ? loginOf(fromImageRegistry) : undefined;
  return {
    from: fromTemplate ? { template: fromTemplate } : { image: fromImage || 'e2bdev/base', login },
    steps: (steps ?? []).map((each) => ({
      ...each,
      args: each.args as string[],
      force: !!each.force,
    })),
    force: !!force,
    startCmd: startCmd || undefined,
    readyCmd: readyCmd || undefined,
  };
}

type BuildRouteDeps = { readonly builds?: BuildRequestDeps };

const UPLOADS = '/template-uploads';

function requireBuilds({ builds }: BuildRouteDeps): BuildRequestDeps {
  if (builds) return builds;
  throw new DomainError('unsupported', 'Template builds are switched off: see builds.enabled');
}

/** Where the caller reached us. It goes only back to that caller, so the headers can be believed. */
function ownUrl(ctx: ApiContext): string {
  const scheme = /^https\b/.test(ctx.get('X-Forwarded-Proto')) ? 'https' : 'http';
  return `${scheme}://${ctx.host}${ctx.state.prefixed ? PATH_PREFIX : ''}`;
}

/**
 * The route that takes a COPY's archive. The SDKs send no key with it, so its URL is all that
 * authorizes it.
 */
export const uploadRoutes = (deps: BuildRouteDeps) =>
  newRouter().put(UPLOADS, async (ctx) => {
    const { uploads } = requireBuilds(deps);
    try {
      const upload = uploads.readTicket(String(ctx.query.ticket), Date.now());
      await uploads.receive(
        upload,
        ctx.req.iterator({ destroyOnReturn: false }),
        ctx.request.length,
      );
    } finally {
      // A client that is still sending may read no reply until it is done.
      ctx.req.resume();
    }
    ctx.body = {};
  });

/** Requesting, starting and following a template's build. */
export function buildRoutes(deps: BuildRouteDeps) {
  const buildOf = ({ state, params }: ApiContext<'/:id/:build'>) =>
    readBuild(requireBuilds(deps), state.key, params.id, params.build);

  return newRouter()
    .post('/v3/templates', async (ctx) => {
      const builds = requireBuilds(deps);
      const { key } = ctx.state;
      const wanted = readNewBuild(ctx.request.body, key.team.name, builds.settings);
      ctx.body = presentNewBuild(await requestBuild(builds, key, wanted));
      ctx.status = 202;
    })
    .get('/templates/:id/files/:hash', async (ctx) => {
      const { uploads } = requireBuilds(deps);
      const upload = { team: ctx.state.key.team.name, hash: FilesHash.parse(ctx.params.hash) };
      const url = `${ownUrl(ctx)}${UPLOADS}?ticket=${uploads.ticketFor(upload, Date.now())}`;
      ctx.body = { present: await uploads.isFresh(upload, Date.now()), url };
      ctx.status = 201;
    })
    .post('/v2/templates/:id/builds/:build', async (ctx) => {
      const build = await buildOf(ctx);
      await startBuild(requireBuilds(deps), ctx.state.key, build, readRecipe(ctx.request.body));
      ctx.body = {};
      ctx.status = 202;
    })
    .get('/templates/:id/builds/:build/status', async (ctx) => {
      // The log is read second, so that of a build which has ended is whole.
      const query = LogQuery.parse(ctx.query);
      const build = await buildOf(ctx);
      ctx.body = presentStatus(build, await requireBuilds(deps).records.readLog(build), query);
    })
    .get('/templates/:id/builds/:build/logs', async (ctx) => {
      const log = await requireBuilds(deps).records.readLog(await buildOf(ctx));
      ctx.body = { logs: presentLogPage(log, ctx.query) };
    });
}

const MAX_FREE_DISK_MB = 20_480;
/** How many lines of the failed step come with a failure's reason. */
const REASON_ENTRIES = 20;
/** Names that no template can have, since they are routes under `/templates`. */
const RESERVED = ['tags', 'aliases'];

/** A tag, in lower case. */
export const TagName = z.string().trim().toLowerCase().pipe(nameField(TEMPLATE_TAG));

/** A list of tags, without repeats. */
export const TemplateTags = z
  .array(TagName)
  .max(MAX_TAGS)
  .transform((tags) => [...new Set(tags)]);

/** Reads the name of a template to build, and refuses one that is reserved. */
export function readTemplateName(text: string, team: string): TemplateName {
  const parsed = splitTemplateName(text, team);
  const refusal = (why: string) =>
    new DomainError('invalid', `'${text.slice(0, 200)}' cannot be used. ${why}`);
  const problem = templateNameProblem(parsed);
  if (problem) throw refusal(problem);
  if (RESERVED.includes(parsed.name)) throw refusal('That name is a route under /templates');
  if (isCheckpointId(parsed.name)) throw refusal("It has the form of a snapshot's ID");
  return parsed;
}

function readNewBuild(body: unknown, team: string, settings: BuildSettings) {
  const { name, alias, tags, cpuCount, memoryMB, minFreeDiskMb, ...unread } = z
    .looseObject({
      name: z.string().nullish(),
      /** What older SDKs call it. */
      alias: z.string().nullish(),
      tags: TemplateTags.nullish(),
      cpuCount: z.int().min(1).max(settings.maxCpuCount).nullish(),
      memoryMB: z.int().min(128).max(settings.maxMemoryMB).nullish(),
      minFreeDiskMb: z.int().min(0).max(MAX_FREE_DISK_MB).nullish(),
    })
    .parse(body);
  refuseUnread(unread);
  const wanted = readTemplateName(name ?? alias ?? '', team);
  const all = [...new Set([...(wanted.tag ? [wanted.tag] : []), ...(tags ?? [])])];
  return {
    name: wanted.name,
    tags: all.length > 0 ? all : [DEFAULT_TAG],
    size: {
      cpuCount: cpuCount ?? undefined,
      memoryMB: memoryMB ?? undefined,
      minFreeDiskMb: minFreeDiskMb ?? undefined,
    },
  };
}

const presentNewBuild = ({ id, templateId, name, tags }: BuildRecord) => ({
  templateID: templateId,
  buildID: id,
  public: false,
  names: [name],
  aliases: [name],
  tags,
});

const count = z.coerce.number().int().min(0);

/** Which lines of the log a status is to have. */
const LogQuery = z.object({
  logsOffset: count.default(0),
  /** Older SDKs ask no more once a build has ended, so by default there is none. */
  limit: count.default(Infinity),
  level: z.enum(BUILD_LOG_LEVELS).default('debug'),
});

const presentEntry = ({ atMs, level, message, step }: BuildLogEntry) => ({
  timestamp: new Date(atMs).toISOString(),
  level,
  message,
  step,
});

const atLevel = (log: readonly BuildLogEntry[], level: BuildLogEntry['level']): BuildLogEntry[] =>
  log.filter((entry) => BUILD_LOG_LEVELS.indexOf(entry.level) >= BUILD_LOG_LEVELS.indexOf(level));

const MAX_LOG_PAGE = 100;

const LogPageQuery = z.object({
  /** The time of the page's first line, in milliseconds. */
  cursor: count.optional(),
  direction: z.enum(['forward', 'backward']).default('forward'),
  level: LogQuery.shape.level,
  limit: count.default(MAX_LOG_PAGE).transform((limit) => Math.min(limit, MAX_LOG_PAGE)),
  /** A log is kept in one place, which is both. */
  source: z.enum(['temporary', 'persistent']).optional(),
});

/** One page of a log by time. Each line has a millisecond of its own, so that paging neither skips nor repeats one. */
export function presentLogPage(log: readonly BuildLogEntry[], query: unknown) {
  const { cursor, direction, level, limit } = LogPageQuery.parse(query);
  let lastMs = -Infinity;
  const spaced = log.map((entry) => ({
    ...entry,
    atMs: (lastMs = Math.max(entry.atMs, lastMs + 1)),
  }));
  const lines = atLevel(spaced, level);
  const ordered =
    direction === 'forward'
      ? lines.filter(({ atMs }) => atMs >= (cursor ?? 0))
      : lines.filter(({ atMs }) => atMs <= (cursor ?? Infinity)).reverse();
  return ordered.slice(0, limit).map(presentEntry);
}

function presentLog(log: readonly BuildLogEntry[], query: z.output<typeof LogQuery>) {
  const { logsOffset, limit, level } = query;
  return atLevel(log, level)
    .slice(logsOffset, logsOffset + limit)
    .map(presentEntry);
}

function presentStatus(build: BuildRecord, log: BuildLogEntry[], query: z.output<typeof LogQuery>) {
  const { id, templateId, status, failure } = build;
  const logEntries = presentLog(log, query);
  const ofStep = log.filter(({ step }) => step === failure?.step).slice(-REASON_ENTRIES);
  return {
    templateID: templateId,
    buildID: id,
    status,
    logEntries,
    logs: logEntries.map(({ timestamp, message }) => `[${timestamp}] ${message}`),
    reason: failure && { ...failure, logEntries: ofStep.map(presentEntry) },
  };
}
