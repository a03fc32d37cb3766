import { SquareTerminal } from 'lucide-preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import { Button } from '../../../ui/button.tsx';
import { Checkbox } from '../../../ui/fields.tsx';
import { Card } from '../../../ui/page.tsx';
import { Empty } from '../../../ui/states.tsx';
import { useIsDark } from '../../../ui/theme.ts';
import type { Subject, TabProps } from '../subject.ts';
import { connectShell } from './connection.ts';
import type { Screen } from './screen.ts';

interface ShellProps {
  sandbox: Subject;
  user: string;
  onAgain: () => void;
  onClose: () => void;
}

function Shell({ sandbox, user, onAgain, onClose }: ShellProps) {
  const element = useRef<HTMLDivElement>(null);
  const [screen, setScreen] = useState<Screen>();
  const [hasStarted, setHasStarted] = useState(false);
  const [ending, setEnding] = useState<string>();
  const isDark = useIsDark();

  useEffect(() => {
    let close: (() => void) | undefined;
    let isGone = false;
    import('./screen.ts').then(
      ({ openScreen }) => {
        if (isGone) return;
        const opened = openScreen(element.current!);
        const onStarted = () => setHasStarted(true);
        const hangUp = connectShell(opened.terminal, sandbox, {
          user,
          onStarted,
          onEnded: setEnding,
        });
        close = () => {
          hangUp();
          opened.close();
        };
        opened.terminal.focus();
        setScreen(opened);
      },
      () => setEnding('The terminal could not be loaded. Reload the page'),
    );
    return () => {
      isGone = true;
      close?.();
    };
  }, []);
  useEffect(() => screen?.followTheme(), [isDark]);

  const status = hasStarted ? 'Connected. Shift+Tab leaves the terminal.' : 'Connecting…';
  return (
    <Card flush>
      <div class="row terminal-bar">
        <span class={ending ? undefined : 'muted'} role="status">
          {ending ?? status}
        </span>
        <div class="row push-end">
          <Checkbox
            label="Screen reader"
            onChange={({ currentTarget }) => {
              if (screen) screen.terminal.options.screenReaderMode = currentTarget.checked;
            }}
          />
          <Button small onClick={ending ? onAgain : onClose}>
            {ending ? 'New shell' : 'Close shell'}
          </Button>
        </div>
      </div>
      <div class="terminal-frame">
        <div ref={element} />
      </div>
    </Card>
  );
}

/** A shell counts as use and is audited, so none opens until it is asked for. */
export function Terminal({ sandbox }: TabProps) {
  const [shell, setShell] = useState<{ user: string; number: number }>();
  if (shell) {
    const { user, number } = shell;
    return (
      <Shell
        key={number}
        sandbox={sandbox}
        user={user}
        onAgain={() => setShell({ user, number: number + 1 })}
        onClose={() => setShell(undefined)}
      />
    );
  }
  const open = (user: string) => setShell({ user, number: 0 });
  return (
    <Card>
      <Empty
        icon={SquareTerminal}
        title="A shell in this sandbox"
        action={
          <>
            <Button variant="primary" onClick={() => open('')}>
              Open a shell
            </Button>
            <Button onClick={() => open('root')}>As root</Button>
          </>
        }
      >
        It ends, with all that it started, when you leave this sandbox's page.
        {sandbox.live?.isOwn === false &&
          " This sandbox is another's, so its team will see an audit record."}
      </Empty>
    </Card>
  );
}
