import { Command } from 'commander';

type Load = () => Promise<Command>;

/** The verbs, under their headings in the help. Each loads its code only when it is needed. */
const GROUPS: Readonly<Record<string, Readonly<Record<string, Load>>>> = {
  'Sandboxes:': {
    ls: async () => (await import('./commands/ls.ts')).lsCommand(),
    create: async () => (await import('./commands/create.ts')).createCommand(),
    exec: async () => (await import('./commands/exec.ts')).execCommand(),
    shell: async () => (await import('./commands/exec.ts')).shellCommand(),
    cp: async () => (await import('./commands/cp.ts')).cpCommand(),
    restart: async () => (await import('./commands/restart.ts')).restartCommand(),
    explain: async () => (await import('./commands/explain.ts')).explainCommand(),
    pause: async () => (await import('./commands/pause.ts')).pauseCommand(),
    resume: async () => (await import('./commands/pause.ts')).resumeCommand(),
    fork: async () => (await import('./commands/snapshot.ts')).forkCommand(),
    snapshot: async () => (await import('./commands/snapshot.ts')).snapshotCommand(),
    kill: async () => (await import('./commands/kill.ts')).killCommand(),
  },
  'Watching and accounting:': {
    top: async () => (await import('./commands/top.ts')).topCommand(),
    events: async () => (await import('./commands/history.ts')).eventsCommand(),
    logs: async () => (await import('./commands/history.ts')).logsCommand(),
    audit: async () => (await import('./commands/history.ts')).auditCommand(),
    usage: async () => (await import('./commands/usage.ts')).usageCommand(),
  },
  'Teams and keys:': {
    teams: async () => (await import('./commands/teams.ts')).teamsCommand(),
    keys: async () => (await import('./commands/keys.ts')).keysCommand(),
  },
  'Pools and updates:': {
    scale: async () => (await import('./commands/pools.ts')).scaleCommand(),
    set: async () => (await import('./commands/pools.ts')).setCommand(),
    status: async () => (await import('./commands/pools.ts')).statusCommand(),
  },
  'The install:': {
    up: async () => (await import('./commands/install.ts')).upCommand(),
    down: async () => (await import('./commands/install.ts')).downCommand(),
    env: async () => (await import('./commands/connect.ts')).envCommand(),
    forward: async () => (await import('./commands/connect.ts')).forwardCommand(),
    doctor: async () => (await import('./commands/doctor.ts')).doctorCommand(),
    migrate: async () => (await import('./commands/migrate.ts')).migrateCommand(),
    store: async () => (await import('./commands/store.ts')).storeCommand(),
    images: async () => (await import('./commands/images.ts')).imagesCommand(),
  },
  'An embedded cluster:': {
    kubectl: async () => (await import('./commands/embedded.ts')).embeddedKubectlCommand(),
    build: async () => (await import('./commands/embedded.ts')).embeddedBuildCommand(),
    'via-domain': async () => (await import('./commands/embedded.ts')).embeddedViaDomainCommand(),
  },
};

/**
 * Builds the command line's parser. If `verb` is one of ours, only its code is loaded, since all of it
 * takes seconds.
 */
export async function program(verb?: string): Promise<Command> {
  const sandbar = new Command('sandbar')
    .description('Sandboxes for AI agents, on your Kubernetes or on one embedded in this machine')
    .enablePositionalOptions()
    .addHelpText('after', '\n`sandbar COMMAND --help` gives the options of each.');
  const all = Object.entries(GROUPS).flatMap(([group, verbs]) =>
    Object.entries(verbs).map(([name, load]) => ({ group, name, load })),
  );
  const named = all.filter(({ name }) => name === verb);
  for (const { group, load } of named.length > 0 ? named : all) {
    sandbar.addCommand((await load()).helpGroup(group));
  }
  return sandbar;
}

/** A flag that may precede the verb, and whose value is the next word. */
const GLOBAL_FLAG = /^(-n|--(namespace|context|kubeconfig|name|api))$/;
/** The same with its value in the word, as in `-nteam` or `--context=prod`. */
const GLOBAL_FLAG_WITH_VALUE = /^(-n.|--(namespace|context|kubeconfig|name|api)=)/s;
/** What follows one of these words is another program's, and is left as it is. */
const ENDS_OUR_ARGUMENTS = ['--', 'kubectl', 'via-domain'];

/** Turns Go's spellings of flags, such as `-n=team` and `--wait=true`, into commander's. */
function respell(word: string): string[] {
  const [, flag, value] = /^(-[nclo]|-w|--wait|--all)=(.*)$/s.exec(word) ?? [];
  if (flag === undefined || value === undefined) return [word];
  if (/^-[nclo]$/.test(flag)) return [flag, value];
  return value === 'true' ? [flag] : value === 'false' ? [] : [word];
}

/**
 * Rewrites a command line in kubectl's and okactl's style, where `-n` and `--context` may precede the
 * verb, for commander.
 */
export function normalizeArguments(words: readonly string[]): string[] {
  let at = 0;
  while (GLOBAL_FLAG.test(words[at] ?? '') || GLOBAL_FLAG_WITH_VALUE.test(words[at] ?? '')) {
    at += GLOBAL_FLAG.test(words[at]!) ? 2 : 1;
  }
  const [verb, ...rest] = words.slice(at);
  if (verb === undefined) return [];
  const line = [verb, ...words.slice(0, at), ...rest];
  const end = line.findIndex((word) => ENDS_OUR_ARGUMENTS.includes(word));
  return line.flatMap((word, i) => (end < 0 || i < end ? respell(word) : [word]));
}
