import { Command } from 'commander';

interface Verb {
  readonly summary: string;
  readonly load: () => Promise<Command>;
}

/** The verbs, under their headings in the help. Each loads its code only when it is needed. */
const GROUPS: Readonly<Record<string, Readonly<Record<string, Verb>>>> = {
  'Sandboxes:': {
    ls: {
      summary: 'list the sandboxes in use, or the pools',
      load: async () => (await import('./commands/ls.ts')).lsCommand(),
    },
    create: {
      summary: 'take a sandbox from a pool and print its ID, or start an update (suo)',
      load: async () => (await import('./commands/create.ts')).createCommand(),
    },
    exec: {
      summary: "run a command in a sandbox, on this one's stdin, stdout and stderr",
      load: async () => (await import('./commands/exec.ts')).execCommand(),
    },
    shell: {
      summary: 'open a terminal in a sandbox',
      load: async () => (await import('./commands/exec.ts')).shellCommand(),
    },
    cp: {
      summary: 'copy a file or a folder into a sandbox, or out of one',
      load: async () => (await import('./commands/cp.ts')).cpCommand(),
    },
    restart: {
      summary: "restart a sandbox's containers",
      load: async () => (await import('./commands/restart.ts')).restartCommand(),
    },
    explain: {
      summary: "say whether a sandbox's request would pass, and which rule decides",
      load: async () => (await import('./commands/explain.ts')).explainCommand(),
    },
    pause: {
      summary: 'pause sandboxes, with their files and processes',
      load: async () => (await import('./commands/pause.ts')).pauseCommand(),
    },
    resume: {
      summary: 'resume paused sandboxes',
      load: async () => (await import('./commands/pause.ts')).resumeCommand(),
    },
    fork: {
      summary: 'copy a live sandbox, and print the ID of each copy',
      load: async () => (await import('./commands/snapshot.ts')).forkCommand(),
    },
    snapshot: {
      summary: "save a sandbox, which runs on, and print the snapshot's ID",
      load: async () => (await import('./commands/snapshot.ts')).snapshotCommand(),
    },
    kill: {
      summary: 'end sandboxes, and lose all that is in them',
      load: async () => (await import('./commands/kill.ts')).killCommand(),
    },
  },
  'Watching and accounting:': {
    top: {
      summary: 'list the sandboxes that use the most, each against its limits',
      load: async () => (await import('./commands/top.ts')).topCommand(),
    },
    events: {
      summary: 'show what happened to sandboxes, and why each ended',
      load: async () => (await import('./commands/history.ts')).eventsCommand(),
    },
    logs: {
      summary: "show a sandbox's log, also after it has ended",
      load: async () => (await import('./commands/history.ts')).logsCommand(),
    },
    audit: {
      summary: "show what operators did to others' sandboxes",
      load: async () => (await import('./commands/history.ts')).auditCommand(),
    },
    usage: {
      summary: 'show what was used, and what it cost',
      load: async () => (await import('./commands/usage.ts')).usageCommand(),
    },
  },
  'Teams and keys:': {
    teams: {
      summary: 'list the teams with their use, or change one',
      load: async () => (await import('./commands/teams.ts')).teamsCommand(),
    },
    keys: {
      summary: 'list, make, change, rotate and delete API keys',
      load: async () => (await import('./commands/keys.ts')).keysCommand(),
    },
  },
  'Pools and updates:': {
    scale: {
      summary: 'set how many unclaimed sandboxes a pool keeps',
      load: async () => (await import('./commands/pools.ts')).scaleCommand(),
    },
    set: {
      summary: "change the images of a pool's members; sandboxes in use keep theirs",
      load: async () => (await import('./commands/pools.ts')).setCommand(),
    },
    status: {
      summary: 'show how far a pool or an update is, and what holds it up',
      load: async () => (await import('./commands/pools.ts')).statusCommand(),
    },
  },
  'The install:': {
    up: {
      summary: 'install or upgrade Sandbar, on an embedded cluster or on your own',
      load: async () => (await import('./commands/install.ts')).upCommand(),
    },
    down: {
      summary: 'remove an embedded cluster with all that is in it, or uninstall from your own',
      load: async () => (await import('./commands/install.ts')).downCommand(),
    },
    env: {
      summary: 'print the variables that point the E2B SDKs at Sandbar',
      load: async () => (await import('./commands/connect.ts')).envCommand(),
    },
    forward: {
      summary: 'serve the API, the sandboxes and the console of your own cluster on loopback',
      load: async () => (await import('./commands/connect.ts')).forwardCommand(),
    },
    doctor: {
      summary: 'check an install by using it, and say what its cluster can and cannot give',
      load: async () => (await import('./commands/doctor.ts')).doctorCommand(),
    },
    migrate: {
      summary: "turn OpenKruise's Helm values into a config, or say what a takeover would change",
      load: async () => (await import('./commands/migrate.ts')).migrateCommand(),
    },
    store: {
      summary: 'see which installs hold saved states in the store, or take over those of one',
      load: async () => (await import('./commands/store.ts')).storeCommand(),
    },
    images: {
      summary: "build Sandbar's images, push them or load them into kind, and print their names",
      load: async () => (await import('./commands/images.ts')).imagesCommand(),
    },
  },
  'An embedded cluster:': {
    kubectl: {
      summary: 'run kubectl on an embedded cluster; --name goes first',
      load: async () => (await import('./commands/embedded.ts')).embeddedKubectlCommand(),
    },
    build: {
      summary: 'build a Dockerfile, load the image into an embedded cluster, and print its name',
      load: async () => (await import('./commands/embedded.ts')).embeddedBuildCommand(),
    },
    'via-domain': {
      summary: 'run a program that reaches an embedded cluster by its domain',
      load: async () => (await import('./commands/embedded.ts')).embeddedViaDomainCommand(),
    },
  },
};

/**
 * Builds the command line's parser. Given the words that it will parse, it loads only the code of
 * their verb, since all of it takes seconds.
 */
export async function program(words?: readonly string[]): Promise<Command> {
  const sandbar = new Command('sandbar')
    .description('Sandboxes for AI agents, on your Kubernetes or on one embedded in this machine')
    .enablePositionalOptions()
    .configureHelp({ subcommandTerm: (command) => command.name() })
    .addHelpText('after', '\n`sandbar COMMAND --help` gives the options of each.');
  const given = words?.[words[0] === 'help' ? 1 : 0];
  for (const [group, verbs] of Object.entries(GROUPS)) {
    for (const [name, { summary, load }] of Object.entries(verbs)) {
      const command = !words || name === given ? await load() : new Command(name);
      command.summary(summary).description(command.description() || summary);
      sandbar.addCommand(command.helpGroup(group));
    }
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
