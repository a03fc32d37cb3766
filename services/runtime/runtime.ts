import type { KeyObject } from 'node:crypto';
import { chownSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { STARTUP_STATUS } from '../protocol/runtime/build.ts';
import type { ControlCall, ControlCalls, ProbeReply } from '../protocol/runtime/control.ts';
import { verifyInit, type InitRequest } from '../protocol/runtime/init.ts';
import { Activity } from './activity.ts';
import { ClaimStore, parseInit } from './claim.ts';
import type { ContainerInfo } from './container.ts';
import { RuntimeError, toRuntimeError } from './errors.ts';
import { InterpreterPasses } from './interpreter-passes.ts';
import type { RuntimeLog } from './log.ts';
import { UsageMetrics } from './metrics.ts';
import { OomWatch } from './oom-watch.ts';
import type { PodCredentials } from './pod-credentials.ts';
import { CommandTable } from './process/commands.ts';
import { runProbeCommand } from './process/probe.ts';
import { drain } from './process/spawned.ts';
import { killTree } from './process/tree.ts';
import { isRestoring, type SupervisorLink } from './supervisor/link.ts';
import type { Supervisor } from './supervisor/supervisor.ts';
import { logStartOutput, TemplateStartup, type TemplateFile } from './template.ts';
import type { ActingUser } from './users.ts';
import type { Variables } from './variables.ts';
import { FileWatches } from './watch/watches.ts';

/** How long an attach waits for restored watches. Those of a large tree are completed afterwards. */
const WATCHES_WITHIN_MS = 1000;

interface RuntimeProps {
  readonly podUid: string;
  readonly initKey: KeyObject;
  /** The folder for state that outlives a restart of the runtime. Nobody else reads it. */
  readonly stateDir: string;
  /** Where the sandbox's programs read its identity token. */
  readonly identityFile?: string;
  readonly container: ContainerInfo;
  readonly log: RuntimeLog;
  /** Set where the pod speaks mutual TLS. */
  readonly credentials?: PodCredentials;
  /** Without it the runtime starts no process. */
  readonly link?: SupervisorLink;
  /** Called at each `/init`, before its reply. */
  readonly onInit?: (claim: InitRequest) => void;
  /** Starts the work that an unclaimed sandbox should not pay for. */
  readonly onClaimed?: () => void;
}

/** The state that the routes share. */
export class Runtime {
  container: ContainerInfo;
  readonly log: RuntimeLog;
  readonly credentials?: PodCredentials;
  readonly claims: ClaimStore;
  readonly commands: CommandTable;
  readonly memory: OomWatch;
  readonly passes = new InterpreterPasses();
  readonly watches = new FileWatches();
  readonly metrics = new UsageMetrics();
  readonly activity = new Activity();
  /** What the build left, in a sandbox of a built template. */
  #template?: TemplateFile;
  #startup?: TemplateStartup;

  constructor(private readonly props: RuntimeProps) {
    this.container = props.container;
    this.log = props.log;
    this.credentials = props.credentials;
    this.claims = new ClaimStore(props.stateDir);
    this.memory = new OomWatch(props.log);
    this.commands = new CommandTable(
      props.log,
      this.activity,
      this.memory,
      () => this.claims.claimed,
    );
  }

  /** Whether the gateway may reach servers that listen only on loopback. */
  get exposesLoopback(): boolean {
    return this.claims.claimed && !this.claims.current.hidesLoopback;
  }

  /** The variables that the container's own command was started without: the template's and the claim's. */
  get sandboxVariables(): Variables {
    return { ...this.#template?.env, ...this.claims.current.envVars };
  }

  /**
   * Takes over all that a supervisor holds, in place of what the last one held. `container` and
   * `template` are read anew, since a restored tree comes with its own files.
   */
  async adopt(
    supervisor: Supervisor,
    container: ContainerInfo,
    template: TemplateFile | undefined,
  ): Promise<void> {
    // A template's variables count as an image's.
    this.container = { ...container, variables: { ...container.variables, ...template?.env } };
    this.#template = template;
    this.commands.adopt(supervisor);
    for (const { process, record } of supervisor.found.values()) {
      if (!process || record?.kind === 'command') continue;
      drain(process, record?.kind === 'start' ? logStartOutput : () => {});
      if (record?.kind === 'check') killTree(process).catch(() => {});
    }
    // A restored tree has what the start command started, and so has the container of a replacement.
    if (supervisor.origin === 'restored') this.#startup = undefined;
    if (supervisor.origin === 'fresh') {
      this.#startup =
        template?.start && new TemplateStartup(template.start, { supervisor, container });
    }
    const watching = this.watches.adopt(supervisor);
    await Promise.race([watching, sleep(WATCHES_WITHIN_MS, undefined, { ref: false })]);
  }

  /** The supervisor, which starts all processes. If there is none, this waits briefly for one. */
  async supervisor(): Promise<Supervisor> {
    if (!this.props.link) throw new RuntimeError('unsupported', 'this runtime starts no process');
    return this.props.link.get();
  }

  /** Resolves once the runtime has adopted the supervisor that is there now. */
  async attached(): Promise<void> {
    await this.props.link?.getAlive();
  }

  /** Why the sandbox must not be handed out yet, as the answer to `/health`. */
  async whyNotReady(): Promise<{ code: number; message: string } | undefined> {
    // The control plane asks again once it has restored the processes.
    if (isRestoring()) return undefined;
    try {
      await this.attached();
      return this.#startup?.notReady;
    } catch (error) {
      return { code: STARTUP_STATUS.waiting, message: toRuntimeError(error).message };
    }
  }

  /** Throws unless the control plane signed this call for this pod. */
  verify(call: 'init' | ControlCall, body: Buffer, signature: string | undefined): void {
    const { initKey, podUid } = this.props;
    if (!signature || !verifyInit(initKey, podUid, body, signature, call)) {
      throw new RuntimeError('unauthenticated', `/${call} must be signed by the control plane`);
    }
  }

  /** Handles `/init`, which claims the sandbox or replaces its tokens and variables. */
  init(body: Buffer, signature: string | undefined): void {
    this.verify('init', body, signature);
    const claim = parseInit(body);
    if (claim.defaultUser) this.container.users.find(claim.defaultUser);
    const first = !this.claims.claimed;
    this.claims.save(claim);
    this.#writeIdentityToken(claim.identityToken);
    this.props.onInit?.(claim);
    if (first) this.#onClaimed('Sandbox claimed');
  }

  /** Takes up the claim of an earlier runtime in this container, if there was one. */
  restore(): void {
    this.claims.restore();
    if (this.claims.claimed) this.#onClaimed('Runtime restarted');
  }

  async probe(probe: ControlCalls['probe']): Promise<ProbeReply> {
    return runProbeCommand(
      await this.supervisor(),
      probe,
      this.container,
      this.claims.claimed ? this.claims.current.envVars : {},
    );
  }

  /** Whom a request acts as: the user that it names, or else the sandbox's default. */
  actingUser(username: string | undefined): ActingUser {
    const template = this.#template;
    const { defaultUser = template?.user, defaultWorkdir = template?.workdir } =
      this.claims.current;
    return { user: this.container.users.find(username ?? defaultUser), defaultWorkdir };
  }

  /**
   * Writes the file for the sandbox's default user alone. It does so by a rename, so that no reader
   * finds half of it.
   */
  #writeIdentityToken(token: string | undefined): void {
    const { identityFile, stateDir } = this.props;
    if (!identityFile || !token) return;
    const draft = join(stateDir, 'identity-token');
    writeFileSync(draft, token, { mode: 0o600 });
    try {
      const { user } = this.actingUser(undefined);
      if (!user.isSelf) chownSync(draft, user.uid, user.gid);
    } catch (error) {
      const { message: reason } = toRuntimeError(error);
      this.log.write('warn', 'The default user cannot read the identity token', { reason });
    }
    renameSync(draft, identityFile);
  }

  #onClaimed(message: string): void {
    this.log.write('info', message);
    this.props.onClaimed?.();
  }
}
