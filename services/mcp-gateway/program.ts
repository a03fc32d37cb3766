// Runs an installer or a server, and keeps the end of its output to tell why it failed.
import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import type { Readable } from 'node:stream';
import { messageOf } from '../platform/errors.ts';
import { redactor, type Log } from './log.ts';

const KEPT_LINES = 20;
const MAX_LINE_LENGTH = 2000;
/** How much of an unfinished line is held. It is far more than is kept, so that no kept secret is cut in two. */
const MAX_HELD_LENGTH = 256 * 1024;
/** How long output is waited for after an exit. A process that was left behind may hold the pipes open. */
const LAST_OUTPUT_MS = 500;

/** What to run. `env` is added to this process's own. */
export interface Command {
  readonly argv: readonly [string, ...string[]];
  readonly cwd?: string;
  readonly env?: Readonly<Record<string, string>>;
}

/** The output of all that runs for one server. It goes to the log without that server's secrets. */
export class Output {
  readonly redact: (line: string) => string;
  private lastLines: string[] = [];
  /** What is being done for the server, such as `git clone`. */
  step = 'the start';

  constructor(
    private readonly name: string,
    secrets: Readonly<Record<string, string>>,
    private readonly log: Log,
  ) {
    this.redact = redactor(secrets);
  }

  /** Begins a step, and forgets the output of the one before. */
  begin(step: string): void {
    this.step = step;
    this.lastLines = [];
  }

  write(text: string): void {
    const line = this.redact(text).slice(0, MAX_LINE_LENGTH).trimEnd();
    if (!line) return;
    this.log(`${this.name}: ${line}`);
    this.lastLines = [...this.lastLines, line].slice(-KEPT_LINES);
  }

  /** Writes each line of a stream. */
  follow(stream: Readable): void {
    let held = '';
    stream.setEncoding('utf8').on('data', (text: string) => {
      const lines = (held + text).split('\n');
      held = lines.pop()!.slice(0, MAX_HELD_LENGTH);
      for (const line of lines) this.write(line);
    });
    stream.on('end', () => this.write(held));
  }

  /** The error for a step that went wrong, with its last output. */
  failure(what: string): Error {
    const summary = this.redact(`${this.step} ${what}`);
    return new Error([`MCP server "${this.name}": ${summary}`, ...this.lastLines].join('\n'));
  }
}

/** A command that was started. */
export interface Program {
  readonly child: ChildProcessWithoutNullStreams;
  /** Says how it ended, such as `exited with code 1`, once its stderr has been read. */
  readonly ended: Promise<string>;
}

/** Starts a command, with its stderr going to `output`. */
export function startProgram(
  { argv: [file, ...args], cwd, env }: Command,
  output: Output,
): Program {
  const child = spawn(file, args, { cwd, env: { ...process.env, ...env } });
  output.follow(child.stderr);
  // `ended` tells why nothing reads the input.
  child.stdin.on('error', () => {});

  const ended = new Promise<string>((resolve) => {
    const end = () =>
      resolve(
        child.signalCode
          ? `was killed by ${child.signalCode}`
          : `exited with code ${child.exitCode}`,
      );
    child.on('error', (error) => resolve(`could not be run: ${messageOf(error)}`));
    child.on('exit', () => setTimeout(end, LAST_OUTPUT_MS).unref());
    child.on('close', end);
  });
  return { child, ended };
}

/** Runs a command to its end as one step, and throws if it fails. */
export async function runStep(step: string, command: Command, output: Output): Promise<void> {
  output.begin(step);
  const { child, ended } = startProgram(command, output);
  child.stdin.end();
  output.follow(child.stdout);
  const how = await ended;
  if (child.exitCode !== 0) throw output.failure(how);
}
