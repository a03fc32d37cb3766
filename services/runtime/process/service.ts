import type { MessageInitShape } from '@bufbuild/protobuf';
import type { HandlerContext, ServiceImpl } from '@connectrpc/connect';
import {
  Signal,
  type EventResponseSchema,
  type Input,
  type Process,
  type StartRequest,
} from '../../protocol/proto/gen/process_pb.ts';
import { RuntimeError } from '../errors.ts';
import { acceptReceipts } from '../http/receipts.ts';
import { actingUserOf, keepaliveMs } from '../http/rpc-context.ts';
import { IDLE } from '../mailbox.ts';
import type { Runtime } from '../runtime.ts';
import type { ActingUser } from '../users.ts';
import { checkVariables } from '../variables.ts';
import type { CommandPlan } from './commands.ts';
import { commandEnvironment, programFor, workdirFor } from './environment.ts';
import type { CommandEvent } from './events.ts';
import type { OutputReader } from './output.ts';
import type { RunningCommand } from './running-command.ts';

const DEFAULT_SIZE = { cols: 80, rows: 24 };

/** Turns a `Start` request into what to run, as whom and where. */
function planCommand(request: StartRequest, caller: ActingUser, runtime: Runtime): CommandPlan {
  const { process: config, pty, tag, stdin = true } = request;
  if (!config?.cmd) throw new RuntimeError('invalid', 'process.cmd is required');
  const { cmd, args, envs, cwd } = config;
  checkVariables(envs);

  const { user } = caller;
  const isLoginShell = cmd.endsWith('sh') && args.slice(0, 2).includes('-l');
  const spec = {
    argv: [programFor(cmd), ...args],
    env: commandEnvironment({
      container: runtime.container.variables,
      user,
      sandbox: runtime.claims.current.envVars,
      request: envs,
      login: isLoginShell ? runtime.container.loginVariables : undefined,
      hasTerminal: !!pty,
    }),
    cwd: workdirFor(cwd, caller),
    identity: user.isSelf ? undefined : [user.uid, ...runtime.container.users.groupsOf(user)],
    terminal: pty && (pty.size ?? DEFAULT_SIZE),
    stdin,
  };
  return { spec, config: { cmd, args, envs, cwd }, user: user.name, tag };
}

async function* stream(
  pid: number,
  reader: OutputReader<CommandEvent>,
  context: HandlerContext,
): AsyncGenerator<MessageInitShape<typeof EventResponseSchema>> {
  const { events, confirm } = reader;
  const expectReceipt = acceptReceipts(context, reader);
  expectReceipt();
  yield { event: { event: { case: 'start', value: { pid } } } };
  for await (const event of events.read(keepaliveMs(context), context.signal)) {
    expectReceipt(event === IDLE ? undefined : confirm);
    yield { event: { event: event === IDLE ? { case: 'keepalive', value: {} } : event } };
  }
}

async function write(command: RunningCommand, { input }: Partial<Input> = {}): Promise<void> {
  if (!input?.case) throw new RuntimeError('invalid', 'input must hold stdin or pty bytes');
  await command.stdio.write(input.case, input.value);
}

/** E2B's `process.Process` service. */
export function processService(runtime: Runtime): ServiceImpl<typeof Process> {
  const { commands } = runtime;
  return {
    async *start(request, context) {
      const supervisor = await runtime.supervisor();
      const plan = planCommand(request, actingUserOf(context, runtime), runtime);
      const timeoutMs = context.timeoutMs();
      const { pid, reader } = await commands.start(
        supervisor,
        { ...plan, timeoutMs },
        context.signal,
      );
      yield* stream(pid, reader, context);
    },

    async *connect({ process }, context) {
      const command = commands.findRecent(process);
      yield* stream(command.pid, command.attach(context.signal), context);
    },

    list: () => ({ processes: commands.list() }),

    async update({ process, pty }) {
      const { stdio } = commands.find(process);
      if (pty?.size) await stdio.resize(pty.size);
      return {};
    },

    async sendInput({ process, input }) {
      await write(commands.find(process), input);
      return {};
    },

    async streamInput(frames) {
      let command: RunningCommand | undefined;
      for await (const { event } of frames) {
        if (event.case === 'start') command = commands.find(event.value.process);
        else if (event.case === 'keepalive') continue;
        else if (command && event.case === 'data') await write(command, event.value.input);
        else throw new RuntimeError('invalid', 'an input stream takes a start event, then data');
      }
      return {};
    },

    async sendSignal({ process, signal }) {
      const command = commands.find(process);
      if (signal === Signal.SIGKILL) await command.kill();
      else if (signal === Signal.SIGTERM) command.terminate();
      else throw new RuntimeError('invalid', 'signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM');
      return {};
    },

    closeStdin({ process }) {
      commands.find(process).stdio.closeStdin();
      return {};
    },
  };
}
