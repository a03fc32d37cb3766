import type { ComponentChildren } from 'preact';

export type Tone = 'neutral' | 'accent' | 'success' | 'warning' | 'danger';

/** A word or two of status. `dot` marks a state, as opposed to a label. */
export function Badge(props: {
  tone?: Tone;
  dot?: boolean;
  title?: string;
  children: ComponentChildren;
}) {
  const { tone = 'neutral', dot, title, children } = props;
  return (
    <span class={`badge tone-${tone}`} title={title}>
      {dot && <span class="dot" />}
      {children}
    </span>
  );
}
