// `sandbar events`, `sandbar logs` and `sandbar audit`: what happened, also to sandboxes that have ended.
import { setTimeout as sleep } from 'node:timers/promises';
import { Option } from 'commander';
import {
  EVENT_TYPES,
  LOG_LEVELS,
  type EventPage,
  type LogEntry,
  type LogPage,
  type SandboxEvent,
} from '../../protocol/api/history.ts';
import type { AuditRecord, Page } from '../../protocol/api/sandboxes.ts';
import { ApiRefusal, withApi, type ApiOptions } from '../api-client.ts';
import {
  apiCommand,
  limitOption,
  outputOption,
  parseChoices,
  parseObjectName,
  teamOption,
} from '../options.ts';
import {
  ownerLabel,
  printItem,
  printNote,
  printResult,
  printTable,
  type Columns,
  type OutputOptions,
} from '../output.ts';

const FOLLOW_MS = 500;
const FOLLOW_RETRY_MS = 30_000;

interface Options extends ApiOptions, OutputOptions {
  readonly limit: number;
  readonly follow?: boolean;
}

const followOption = () =>
  new Option('-f, --follow', 'go on with what comes; -o json then gives an object on each line');

/** Waits, and reads again. It outlasts a manager that is being replaced. */
async function readNext<T>(read: () => Promise<T>): Promise<T> {
  const deadline = Date.now() + FOLLOW_RETRY_MS;
  for (;;) {
    await sleep(FOLLOW_MS);
    try {
      return await read();
    } catch (error) {
      const isFinal = error instanceof ApiRefusal && error.status < 500 && error.status !== 429;
      if (isFinal || Date.now() > deadline) throw error;
    }
  }
}

const EVENT_COLUMNS: Columns<SandboxEvent> = {
  TIME: (event) => event.at,
  SANDBOX: (event) => event.sandboxId,
  OWNER: (event) => `${event.team}/${ownerLabel(event.owner)}`,
  EVENT: (event) => event.type,
  REASON: (event) => event.reason ?? null,
  MESSAGE: (event) => event.message,
};

const eventLine = (event: SandboxEvent) =>
  Object.values(EVENT_COLUMNS)
    .map((cell) => cell(event) ?? '-')
    .join('   ');

export const eventsCommand = () =>
  apiCommand('events', [
    'sandbar events ID',
    'sandbar events --team web --type killed,out_of_memory -f',
  ])
    .argument('[sandbox]', 'its ID', parseObjectName)
    .option('--type <types>', `some of ${EVENT_TYPES.join(', ')}`, parseChoices(EVENT_TYPES))
    .addOption(teamOption())
    .addOption(limitOption(100, 1000))
    .addOption(followOption())
    .addOption(outputOption())
    .action((id: string | undefined, options: Options & { type?: string[] }) =>
      withApi(options, async (api) => {
        const path = id ? `/sandboxes/${id}/events` : '/events';
        const filter = { team: options.team, type: options.type?.join() };
        let page = await api.view<EventPage>(path, { ...filter, limit: options.limit });
        let events = page.items.toReversed();
        if (!options.follow) {
          printTable(options, events, { columns: EVENT_COLUMNS, rows: events, what: 'events' });
          if (page.next) printNote(`These are the last ${events.length}. See --limit.`);
          return;
        }
        let hasEnded = page.items.some(({ type }) => id && type === 'killed');
        for (;;) {
          for (const event of events) printItem(options, event, eventLine(event));
          if (hasEnded) return;
          const query = { ...filter, order: 'asc', limit: 1000, cursor: page.follow };
          page = await readNext(() => api.view<EventPage>(path, query));
          events = [...page.items];
          hasEnded = events.some(({ type }) => id && type === 'killed');
        }
      }),
    );

const logLine = ({ at, level, message, fields }: LogEntry) =>
  [
    at,
    level.padEnd(5),
    message,
    ...Object.entries(fields).map(([name, value]) => `${name}=${JSON.stringify(value)}`),
  ].join(' ');

export const logsCommand = () =>
  apiCommand('logs', ['sandbar logs ID', 'sandbar logs ID --level warn -f'])
    .argument('<sandbox>', 'its ID', parseObjectName)
    .addOption(new Option('--level <level>', 'the least level').choices(LOG_LEVELS))
    .option('--search <text>', 'only lines that have this')
    .addOption(limitOption(1000, 5000))
    .addOption(followOption())
    .addOption(outputOption())
    .action((id: string, options: Options & { level?: string; search?: string }) =>
      withApi(options, async (api) => {
        const { level, search, limit, follow } = options;
        const read = (query: { limit: number; cursor?: string }) =>
          api.view<LogPage>(`/sandboxes/${id}/logs`, { level, search, ...query });
        let page = await read({ limit });
        if (page.missing) printNote(page.missing);
        if (!follow) return printResult(options, page.items, page.items.map(logLine));
        for (;;) {
          for (const entry of page.items) printItem(options, entry, logLine(entry));
          const { state, items, missing, follow: cursor } = page;
          if (state === 'ended' && items.length === 0) return;
          page = await readNext(() => read({ limit: 5000, cursor }));
          if (page.missing && page.missing !== missing) printNote(page.missing);
        }
      }),
    );

const AUDIT_COLUMNS: Columns<AuditRecord> = {
  TIME: (record) => record.at,
  WHO: ({ actor }) => `${actor.kind} ${actor.name}`,
  ACTION: (record) => record.action,
  SANDBOX: (record) => record.sandboxId,
  TEAM: (record) => record.team,
  TARGET: (record) => record.target ?? null,
};

export const auditCommand = () =>
  apiCommand('audit', ['sandbar audit --team web'])
    .argument('[sandbox]', 'its ID', parseObjectName)
    .addOption(teamOption())
    .addOption(limitOption(50, 200))
    .addOption(outputOption())
    .action(async (sandbox: string | undefined, options: Options) => {
      const { team, limit } = options;
      const { items, next } = await withApi(options, (api) =>
        api.view<Page<AuditRecord>>('/audit', { sandbox, team, limit }),
      );
      const rows = items.toReversed();
      printTable(options, rows, { columns: AUDIT_COLUMNS, rows, what: 'audit records' });
      if (next) printNote(`These are the last ${rows.length}. See --limit.`);
    });
