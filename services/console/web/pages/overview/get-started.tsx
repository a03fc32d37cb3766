import './get-started.css';
import type { ComponentChildren } from 'preact';
import { useState } from 'preact/hooks';
import type { TemplateInfo } from '../../../../protocol/api/templates.ts';
import { useGet } from '../../api/hooks.ts';
import { useMe } from '../../api/me.ts';
import { LinkButton } from '../../ui/button.tsx';
import { CodeBlock } from '../../ui/code.tsx';
import { Card, Page } from '../../ui/page.tsx';
import { Loaded, Notice } from '../../ui/states.tsx';
import { Segmented } from '../../ui/tabs.tsx';
import { usualTemplate } from '../sandboxes/create.tsx';

const LANGUAGES = {
  js: {
    label: 'JavaScript',
    install: 'npm install e2b',
    run: 'node hello.mjs',
    program: (template: string) => `import { Sandbox } from "e2b";

const sandbox = await Sandbox.create(${JSON.stringify(template)});
const result = await sandbox.commands.run("echo Hello");
console.log(sandbox.sandboxId, result.stdout);`,
  },
  python: {
    label: 'Python',
    install: 'pip install e2b',
    run: 'python hello.py',
    program: (template: string) => `from e2b import Sandbox

sandbox = Sandbox.create(${JSON.stringify(template)})
result = sandbox.commands.run("echo Hello")
print(sandbox.sandbox_id, result.stdout)`,
  },
};

const LANGUAGE_OPTIONS = (['js', 'python'] as const).map((value) => ({
  value,
  label: LANGUAGES[value].label,
}));

const STRING_OR_KEYWORD = /("[^"]*"|'[^']*'|\b(?:import|from|const|await|export)\b)/;

function Step({
  label,
  code,
  children,
}: {
  label: string;
  code: string;
  children: ComponentChildren;
}) {
  return (
    <li>
      <p>{children}</p>
      <CodeBlock label={label} text={code}>
        {code
          .split(STRING_OR_KEYWORD)
          .map((part, index) =>
            index % 2 ? (
              <span class={/^\w/.test(part) ? 'code-keyword' : 'code-string'}>{part}</span>
            ) : (
              part
            ),
          )}
      </CodeBlock>
    </li>
  );
}

const exportLine = ([name, value]: [string, string]) =>
  `export ${name}='${value.replaceAll("'", `'\\''`)}'`;

/** The few lines that make a sandbox on this install. */
export function FirstSandbox({ actions }: { actions?: ComponentChildren }) {
  const { install } = useMe();
  const templates = useGet<TemplateInfo[]>('/templates');
  const [choice, setChoice] = useState<keyof typeof LANGUAGES>('js');
  const language = LANGUAGES[choice];
  const variables = Object.entries({
    E2B_API_KEY: 'your-api-key',
    E2B_DOMAIN: install.domain,
    ...install.sdkEnv,
  });
  return (
    <Card
      title="Create a sandbox from code"
      description="Sandbar works with the E2B SDKs, unchanged."
      actions={
        <>
          <Segmented
            label="Language"
            options={LANGUAGE_OPTIONS}
            value={choice}
            onChange={setChoice}
          />
          {actions}
        </>
      }
    >
      <Loaded query={templates}>
        {(all) => (
          <div class="stack">
            {!all.length && (
              <Notice tone="warning">
                Your team has no template yet. Ask the operator to share a pool, or build one.
              </Notice>
            )}
            <ol class="columns steps">
              <Step
                label="the setup"
                code={[language.install, ...variables.map(exportLine)].join('\n')}
              >
                Install the SDK, and give it <a href="/keys">an API key</a>
              </Step>
              <Step label="the program" code={language.program(usualTemplate(all) ?? 'base')}>
                Save this, and run <code>{language.run}</code>
              </Step>
            </ol>
          </div>
        )}
      </Loaded>
    </Card>
  );
}

export function GetStarted() {
  return (
    <Page
      title="Get started"
      description="The sandbox shows in the list at once, and ends by itself after five minutes."
      actions={<LinkButton href="/sandboxes">View sandboxes</LinkButton>}
    >
      <FirstSandbox />
    </Page>
  );
}
