import type { ComponentChildren } from 'preact';

/** A row of `Stat`s. */
export function Stats({ children }: { children: ComponentChildren }) {
  return <dl class="stats">{children}</dl>;
}

/** One large figure. With `href`, it leads to what it counts. */
export function Stat(props: {
  label: string;
  value: ComponentChildren;
  hint?: ComponentChildren;
  href?: string;
}) {
  const { label, value, hint, href } = props;
  return (
    <div class="stat">
      <dt>{href ? <a href={href}>{label}</a> : label}</dt>
      <dd class="stat-value">{value}</dd>
      {hint && <dd class="muted small">{hint}</dd>}
    </div>
  );
}

/** Names and their values. Those with no value are left out. */
export function Facts({ items }: { items: [name: string, value: ComponentChildren][] }) {
  return (
    <dl class="facts">
      {items
        .filter(([, value]) => value != null && value !== false)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

interface MeterProps {
  /** What is measured, for screen readers. */
  label: string;
  value: number;
  /** Without a limit there is no bar. */
  max: number | undefined;
  /** The figures, shown above the bar. */
  text: string;
  /** Shows the label too. */
  showLabel?: boolean;
  /** For what ought to be full, such as a pool. Other bars turn amber and then red as they fill. */
  fullIsGood?: boolean;
}

/** Use against a limit. */
export function Meter({ label, value, max, text, showLabel, fullIsGood }: MeterProps) {
  const fraction = max ? Math.min(value / max, 1) : 0;
  let tone = 'accent';
  if (!fullIsGood && fraction >= 0.8) tone = fraction >= 0.95 ? 'danger' : 'warning';
  return (
    <div class="meter">
      <div class="meter-text">
        {showLabel && <span class="muted truncate">{label}</span>}
        <span>{text}</span>
      </div>
      {max !== undefined && (
        <div
          class={`meter-track tone-${tone}`}
          role="meter"
          aria-label={label}
          aria-valuemin={0}
          aria-valuemax={max}
          aria-valuenow={Math.min(value, max)}
          aria-valuetext={text}
        >
          <div style={{ width: `${fraction * 100}%` }} />
        </div>
      )}
    </div>
  );
}
