import { groupBy } from '../../platform/group-by.ts';
import type { LineageNode } from '../../protocol/api/history.ts';

/** Where a node came from. */
interface Descent {
  readonly id: string;
  /** Its parent first. */
  readonly ancestors: readonly string[];
}

/**
 * Each node's parent, by its ID, for these and all their ancestors. A node's own word counts before a
 * descendant's. A line stops short of an ancestor that `isHidden`.
 */
export function parentsOf(descents: readonly Descent[], isHidden: (id: string) => boolean) {
  const parents = new Map<string, string | undefined>();
  const lines = descents.map(({ id, ancestors }) => {
    const end = ancestors.findIndex(isHidden);
    const line = end < 0 ? ancestors : ancestors.slice(0, end);
    parents.set(id, line[0]);
    return line;
  });
  const known = new Set(parents.keys());
  for (const line of lines) {
    for (const [index, id] of line.entries()) {
      // A long line ends before its root, which a shorter one may reach.
      if (!known.has(id)) parents.set(id, parents.get(id) ?? line[index + 1]);
    }
  }
  return parents;
}

const timeOf = ({ createdAt = '' }: LineageNode): string => createdAt;

/**
 * Sorts nodes into families, the one with the newest member first. In each, a node comes before its
 * children, and those are oldest first.
 */
export function familiesOf(nodes: readonly LineageNode[]): LineageNode[][] {
  const newestFirst = nodes.toSorted(
    (a, b) => timeOf(b).localeCompare(timeOf(a)) || b.id.localeCompare(a.id),
  );
  const children = groupBy(newestFirst, ({ parent }) => parent);
  const families = (children.get(undefined) ?? []).map((root) => {
    const members: LineageNode[] = [];
    let newest = '';
    for (const left = [root]; left.length > 0;) {
      const node = left.pop()!;
      members.push(node);
      if (timeOf(node) > newest) newest = timeOf(node);
      for (const child of children.get(node.id) ?? []) left.push(child);
    }
    return { members, newest };
  });
  return families.sort((a, b) => b.newest.localeCompare(a.newest)).map(({ members }) => members);
}
