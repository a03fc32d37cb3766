import { CirclePause, CircleStop, Hourglass, SearchX } from 'lucide-preact';
import type { ComponentType } from 'preact';
import { useRoute } from 'preact-iso';
import { path } from '../../api/client.ts';
import { LinkButton } from '../../ui/button.tsx';
import { CopyButton } from '../../ui/code.tsx';
import { Card, Page } from '../../ui/page.tsx';
import { SandboxState } from '../../ui/sandbox-state.tsx';
import { Empty, Loaded } from '../../ui/states.tsx';
import { Tabs } from '../../ui/tabs.tsx';
import { SandboxButtons } from './actions.tsx';
import { Files } from './files.tsx';
import { Logs } from './logs.tsx';
import { Metrics } from './metrics.tsx';
import { Network } from './network.tsx';
import { Ports } from './ports.tsx';
import { Processes } from './processes.tsx';
import './sandbox.css';
import { type Subject, type TabProps, useSubject } from './subject.ts';
import { Summary } from './summary.tsx';
import { Terminal } from './terminal/terminal.tsx';
import { Timeline } from './timeline.tsx';

interface Tab {
  readonly label: string;
  readonly View?: ComponentType<TabProps>;
  /** Whether it has nothing to show unless the sandbox runs. */
  readonly isInside?: boolean;
}

/** The tabs, by the last part of their address. */
const TABS = new Map<string, Tab>([
  ['', { label: 'Metrics', View: Metrics }],
  ['logs', { label: 'Logs', View: Logs }],
  ['events', { label: 'Events', View: Timeline }],
  ['processes', { label: 'Processes', View: Processes, isInside: true }],
  ['terminal', { label: 'Terminal', isInside: true }],
  ['files', { label: 'Files', View: Files, isInside: true }],
  ['ports', { label: 'Ports', View: Ports, isInside: true }],
  ['network', { label: 'Network', View: Network }],
]);

const NOT_RUNNING = {
  starting: {
    icon: Hourglass,
    title: 'This sandbox is starting',
    text: 'This tab opens once it runs.',
  },
  paused: {
    icon: CirclePause,
    title: 'This sandbox is paused',
    text: 'Looking does not wake it. Resume it to use this tab.',
  },
  ended: {
    icon: CircleStop,
    title: 'This sandbox has ended',
    text: 'Its metrics, logs and events are still here.',
  },
};

function TabBody({ sandbox, name }: { sandbox: Subject; name: string }) {
  const tab = TABS.get(name);
  if (!tab)
    return (
      <Card>
        <Empty icon={SearchX} title="A sandbox has no such tab" />
      </Card>
    );
  if (tab.isInside && sandbox.state !== 'running') {
    const { icon, title, text } = NOT_RUNNING[sandbox.state];
    return (
      <Card>
        <Empty icon={icon} title={title}>
          {text}
        </Empty>
      </Card>
    );
  }
  return tab.View && <tab.View sandbox={sandbox} />;
}

function Body({ sandbox, tab }: { sandbox: Subject; tab: string }) {
  const base = path`/sandboxes/${sandbox.id}`;
  return (
    <>
      <Summary sandbox={sandbox} />
      <div class="sandbox-tabs">
        <Tabs
          label="Views of this sandbox"
          tabs={[...TABS].map(([name, { label }]) => ({
            label,
            href: name ? `${base}/${name}` : base,
            current: name === tab,
          }))}
        />
      </div>
      <TabBody sandbox={sandbox} name={tab} />
      {/* It stays while another tab is shown, so that its shell does. */}
      {sandbox.state === 'running' && (
        <div hidden={tab !== 'terminal'}>
          <Terminal sandbox={sandbox} />
        </div>
      )}
    </>
  );
}

const Unknown = () => (
  <Card>
    <Empty
      icon={SearchX}
      title="There is no such sandbox"
      action={<LinkButton href="/sandboxes">All sandboxes</LinkButton>}
    >
      It is not yours, or it ended so long ago that its events are gone.
    </Empty>
  </Card>
);

/** The page of one sandbox. */
export function Sandbox() {
  const { id = '', tab = '' } = useRoute().params;
  const query = useSubject(id);
  const { live, state } = query.data ?? {};
  return (
    <Page
      title={id}
      parent={{ label: 'Sandboxes', href: '/sandboxes' }}
      status={
        state && (
          <>
            <CopyButton text={id} label="Copy the ID" />
            <SandboxState sandbox={live ?? { state }} />
          </>
        )
      }
      actions={live && <SandboxButtons key={id} sandbox={live} />}
    >
      <Loaded query={query}>
        {(sandbox) => (sandbox ? <Body key={id} sandbox={sandbox} tab={tab} /> : <Unknown />)}
      </Loaded>
    </Page>
  );
}
