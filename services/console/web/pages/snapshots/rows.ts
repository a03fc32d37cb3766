import type { LineageNode } from '../../../../protocol/api/history.ts';

/** A node as one line of the tree. */
export interface Row {
  readonly node: LineageNode;
  readonly parent?: Row;
  /** 1 for a family's root. */
  readonly level: number;
  /** Its place among its siblings, from 1, and how many they are. */
  readonly position: number;
  readonly siblings: number;
  readonly children: number;
  readonly isOpen: boolean;
}

/** The lines that show, in the nodes' order: those under a node that is `closed` do not. */
export function visibleRows(nodes: readonly LineageNode[], closed: ReadonlySet<string>): Row[] {
  const counts = new Map<string | undefined, number>();
  const positions = nodes.map(({ parent }) => {
    counts.set(parent, (counts.get(parent) ?? 0) + 1);
    return counts.get(parent)!;
  });
  const rows = new Map<string, Row>();
  for (const [index, node] of nodes.entries()) {
    const parent = rows.get(node.parent ?? '');
    if (node.parent && !parent?.isOpen) continue;
    const children = counts.get(node.id) ?? 0;
    rows.set(node.id, {
      node,
      parent,
      level: (parent?.level ?? 0) + 1,
      position: positions[index]!,
      siblings: counts.get(node.parent)!,
      children,
      isOpen: children > 0 && !closed.has(node.id),
    });
  }
  return [...rows.values()];
}

/** What a node is called: a snapshot's name, or an ID. */
export function titleOf({ id, snapshot }: LineageNode): string {
  if (!snapshot?.name) return id;
  return snapshot.tag === 'default' ? snapshot.name : `${snapshot.name}:${snapshot.tag}`;
}

/** What a node is, by what it came from. */
export function kindOf({ node, parent }: Row): 'Snapshot' | 'Sandbox' | 'Clone' | 'Fork' {
  if (node.kind === 'snapshot') return 'Snapshot';
  if (!parent) return 'Sandbox';
  return parent.node.kind === 'snapshot' ? 'Clone' : 'Fork';
}
