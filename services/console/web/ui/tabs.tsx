import type { LucideIcon } from 'lucide-preact';
import type { Option } from './fields.tsx';

/** Links to the views of one thing, each of which has an address. */
export function Tabs(props: {
  label: string;
  tabs: { label: string; href: string; current: boolean }[];
}) {
  return (
    <nav class="tabs" aria-label={props.label}>
      {props.tabs.map(({ label, href, current }) => (
        <a key={href} href={href} aria-current={current ? 'page' : undefined}>
          {label}
        </a>
      ))}
    </nav>
  );
}

/** A choice among a few options, all in view. An option with an icon shows only that. */
export function Segmented<Value extends string>(props: {
  label: string;
  options: readonly (Option<Value> & { icon?: LucideIcon })[];
  value: Value;
  onChange: (value: Value) => void;
}) {
  return (
    <div class="segmented" role="group" aria-label={props.label}>
      {props.options.map(({ value, label, icon: Icon }) => (
        <button
          key={value}
          type="button"
          aria-pressed={value === props.value}
          aria-label={Icon && label}
          title={Icon && label}
          onClick={() => props.onChange(value)}
        >
          {Icon ? <Icon /> : label}
        </button>
      ))}
    </div>
  );
}
