// Agent frameworks, as published, with nothing set but the environment variables.
import { cp, mkdtemp, readdir, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { run } from '../../infra/local/host/command.ts';
import { api } from '../support/api.ts';
import { pythonWith } from './clients/python.ts';
import { call, say, withModel } from './frameworks/model.ts';
import { testImage } from './images.ts';

const FOLDER = join(import.meta.dirname, 'frameworks');

const NO_TELEMETRY = {
  HARBOR_TELEMETRY: 'off',
  HF_HUB_DISABLE_TELEMETRY: '1',
  LANGSMITH_TRACING: 'false',
  LITELLM_LOCAL_MODEL_COST_MAP: 'True',
  OPENAI_AGENTS_DISABLE_TRACING: '1',
};

async function runProgram(name: string, packages: string[], scripts) {
  const python = await pythonWith(...packages);
  return withModel(scripts, (env) =>
    run([python, join(FOLDER, name)], { env: { ...env, ...NO_TELEMETRY } }),
  );
}

describe('an unmodified framework @long', function () {
  this.timeout(300_000);

  describe('Harbor', () => {
    let folder;
    let template;
    before(async () => (folder = await mkdtemp(join(tmpdir(), 'sandbar-harbor-'))));
    after(async () => {
      await rm(folder, { recursive: true });
      if (template) await api('DELETE', `/templates/${template}`);
    });

    async function copyTask(image: string) {
      const task = join(folder, 'task');
      await cp(join(FOLDER, 'harbor-task'), task, { recursive: true });
      await symlink('releases/v2', join(task, 'environment/app/current'));
      const dockerfile = join(task, 'environment/Dockerfile');
      const text = await readFile(dockerfile, 'utf8');
      await writeFile(dockerfile, text.replace('FROM tmux', `FROM ${image}`));
      return task;
    }

    const step = (keystrokes?: string) =>
      say(
        JSON.stringify({
          analysis: '',
          plan: '',
          commands: keystrokes ? [{ keystrokes, duration: 1 }] : [],
          task_complete: !keystrokes,
        }),
      );

    it('builds a task, and passes two trials of it at once', async () => {
      const [python, image] = await Promise.all([
        pythonWith('harbor[e2b]==0.26.0'),
        testImage('tmux'),
      ]);
      const harbor = [
        join(dirname(python), 'harbor'),
        'run',
        `--path=${await copyTask(image)}`,
        '--env=e2b',
        '--agent=terminus-2',
        '--agent-kwarg=record_terminal_session=false',
        '--model=openai/gpt-4o',
        '--n-attempts=2',
        '--n-concurrent=2',
        `--jobs-dir=${folder}`,
        '--job-name=job',
        '--yes',
      ];
      // The agent has to say twice that it is done.
      const script = [step('total >>total.txt\n'), step(), step()];
      await withModel({ 'Write the total': script }, (env) =>
        run(harbor, { cwd: folder, env: { ...env, ...NO_TELEMETRY, HOME: folder } }),
      );

      const job = join(folder, 'job');
      [template] = /harbor-[0-9a-f]{32}/.exec(await readFile(join(job, 'job.log'), 'utf8')) ?? [];
      const trials = await Promise.all(
        (await readdir(job))
          .filter((name) => name.startsWith('task__'))
          .map(async (name) => JSON.parse(await readFile(join(job, name, 'result.json'), 'utf8'))),
      );
      expect(trials.map((trial) => trial.exception_info?.exception_message)).to.eql([
        undefined,
        undefined,
      ]);
      expect(trials.map((trial) => trial.verifier_result.rewards.reward)).to.eql([1, 1]);
      expect((await api('GET', `/templates/${template}`)).body.builds).to.have.length(1);
    });
  });

  it('the OpenAI Agents SDK goes on in a new sandbox, from its snapshot of the last', async () => {
    const shell = (cmd: string) => call('exec_command', { cmd });
    const { result, told } = await runProgram(
      'with_openai_agents.py',
      ['openai-agents[e2b]==0.30.0'],
      {
        // Its other mode, an archive of the workspace, would not keep the home folder.
        'Add the numbers': [shell('jq --slurp add numbers.txt | tee ~/sum'), say('Done.')],
        'Report the sum': [shell('echo "$(cat ~/sum) of $(wc -l <numbers.txt)"'), say('Done.')],
      },
    );
    const sandboxIds = JSON.parse(result);
    for (const sandboxId of sandboxIds) {
      for (const { snapshotId } of await Sandbox.listSnapshots({ sandboxId }).nextItems()) {
        await Sandbox.deleteSnapshot(snapshotId);
      }
    }
    expect(told['Add the numbers'][0]).to.match(/^42$/m);
    expect(told['Report the sum'][0]).to.match(/^42 of 3$/m);
    expect(sandboxIds[1]).not.to.equal(sandboxIds[0]);
  });

  it('smolagents keeps its variables between steps, and has the usual libraries', async () => {
    const code = (...lines: string[]) => say(`<code>\n${lines.join('\n')}\n</code>`);
    const { result, told } = await runProgram(
      'with_smolagents.py',
      ['smolagents[e2b,openai]==1.26.0'],
      {
        'Find the hourly rate': [
          code('import requests', 'hours = hours_worked()', 'print("In all", sum(hours))'),
          code(
            'from scipy.stats import linregress',
            'final_answer(round(float(linregress(hours, [47, 89, 131, 173]).slope)))',
          ),
        ],
      },
    );
    expect(told['Find the hourly rate'][0]).to.include('In all 10');
    expect(JSON.parse(result)).to.equal(42);
  });

  it('deepagents writes, finds, edits, compiles and runs a program', async () => {
    const file_path = '/home/user/src/answer.c';
    const content = '#include <stdio.h>\nint main(void) { printf("%d\\n", 6 * 9); }\n';
    const { result, told } = await runProgram(
      'with_deepagents.py',
      ['deepagents==0.6.12', 'langchain-e2b==0.0.6', 'langchain-openai'],
      {
        'Write a program': [
          call('write_file', { file_path, content }),
          call('grep', { pattern: '6 * 9', path: '/home/user' }),
          call('edit_file', { file_path, old_string: '6 * 9', new_string: '6 * 7' }),
          call('execute', { command: 'cd src && make --silent answer && ./answer' }),
          say('Done.'),
        ],
      },
    );
    const [, found, , output] = told['Write a program'];
    expect(found).to.include(file_path);
    expect(output).to.match(/^42$/m);
    expect(result).to.equal(content.replace('6 * 9', '6 * 7'));
  });
});
