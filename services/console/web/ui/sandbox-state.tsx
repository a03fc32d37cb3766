import type { SandboxRow, SandboxState as State } from '../../../protocol/api/sandboxes.ts';
import { Badge, type Tone } from './badge.tsx';

export const STATE_LOOKS: Record<State, { label: string; tone: Tone }> = {
  starting: { label: 'Starting', tone: 'accent' },
  running: { label: 'Running', tone: 'success' },
  paused: { label: 'Paused', tone: 'warning' },
  ended: { label: 'Ended', tone: 'neutral' },
};

/** A sandbox's state as a badge, with the depth of its pause. */
export function SandboxState(props: {
  sandbox: Pick<SandboxRow, 'state' | 'pauseDepth'>;
  /** Puts the depth in a tooltip, for a narrow column. */
  brief?: boolean;
}) {
  const { state, pauseDepth } = props.sandbox;
  const { label, tone } = STATE_LOOKS[state];
  return (
    <Badge tone={tone} dot title={pauseDepth}>
      {pauseDepth && !props.brief ? `${label} · ${pauseDepth.toLowerCase()}` : label}
    </Badge>
  );
}
