import { Box, Camera, Copy, GitFork } from 'lucide-preact';
import type { LineageNode } from '../../../../protocol/api/history.ts';
import { Badge } from '../../ui/badge.tsx';
import { formatBytes } from '../../ui/format.ts';
import { SandboxState, STATE_LOOKS } from '../../ui/sandbox-state.tsx';
import { kindOf, type Row } from './rows.ts';

const ICONS = { Snapshot: Camera, Sandbox: Box, Clone: Copy, Fork: GitFork };

/** A node's icon, in the colour of its state. One that is gone is an outline. */
export function NodeMark({ row }: { row: Row }) {
  const { kind, state } = row.node;
  const Icon = ICONS[kindOf(row)];
  const tone =
    state === 'saved' ? 'accent' : STATE_LOOKS[state === 'deleted' ? 'ended' : state].tone;
  return (
    <span class={`tree-mark tree-mark-${kind} tone-${tone}`}>
      <Icon />
    </span>
  );
}

/** A sandbox's state, or a snapshot's size. */
export function NodeState({ node: { state, snapshot } }: { node: LineageNode }) {
  if (state === 'deleted') return <Badge>Deleted</Badge>;
  if (state !== 'saved') return <SandboxState sandbox={{ state }} />;
  return (
    <Badge tone="accent">
      {snapshot?.bytes === undefined ? 'Saved' : formatBytes(snapshot.bytes)}
    </Badge>
  );
}
