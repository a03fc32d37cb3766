import { ChevronDown, Search } from 'lucide-preact';
import type { ComponentChildren, LooseInputHTMLAttributes, TextareaHTMLAttributes } from 'preact';
import { useEffect, useId, useRef, useState } from 'preact/hooks';

interface Labelled {
  label: string;
  hint?: ComponentChildren;
  /** Only screen readers get the label, as in a toolbar. */
  hideLabel?: boolean;
}

type ControlIds = { id: string; 'aria-describedby'?: string };

function Field(props: Labelled & { children: (ids: ControlIds) => ComponentChildren }) {
  const { label, hint, hideLabel, children } = props;
  const id = useId();
  const hintId = hint ? `${id}-hint` : undefined;
  return (
    <div class="field">
      <label for={id} class={hideLabel ? 'visually-hidden' : undefined}>
        {label}
      </label>
      {children({ id, 'aria-describedby': hintId })}
      {hint && (
        <p id={hintId} class="muted small">
          {hint}
        </p>
      )}
    </div>
  );
}

type InputProps = Labelled & Omit<LooseInputHTMLAttributes<HTMLInputElement>, 'role'>;

/** An input of any `type`, with its label. */
export function TextField({ label, hint, hideLabel, ...input }: InputProps) {
  return (
    <Field label={label} hint={hint} hideLabel={hideLabel}>
      {(ids) => <input autocomplete="off" spellcheck={false} {...(input as object)} {...ids} />}
    </Field>
  );
}

export function TextArea(props: Labelled & TextareaHTMLAttributes<HTMLTextAreaElement>) {
  const { label, hint, hideLabel, ...textarea } = props;
  return (
    <Field label={label} hint={hint} hideLabel={hideLabel}>
      {(ids) => <textarea rows={3} spellcheck={false} {...textarea} {...ids} />}
    </Field>
  );
}

export function Checkbox({ label, hint, hideLabel: _hideLabel, ...input }: InputProps) {
  return (
    <label class="checkbox">
      <input {...(input as object)} type="checkbox" />
      <span>
        {label}
        {hint && <span class="muted small">{hint}</span>}
      </span>
    </label>
  );
}

export interface Option<Value extends string = string> {
  value: Value;
  label: string;
}

interface SelectProps<Value extends string> extends Labelled {
  options: readonly Option<Value>[];
  name?: string;
  /** With `onChange`. In a form that reads it by `name`, give `defaultValue` instead. */
  value?: Value;
  defaultValue?: Value;
  onChange?: (value: Value) => void;
}

export function Select<Value extends string>(props: SelectProps<Value>) {
  const { options, name, value, defaultValue, onChange, ...labelled } = props;
  const [chosen, setChosen] = useState(defaultValue);
  return (
    <Field {...labelled}>
      {(ids) => (
        <span class="select">
          <select
            {...ids}
            name={name}
            value={value ?? chosen ?? options[0]?.value}
            onChange={({ currentTarget }) => (onChange ?? setChosen)(currentTarget.value as Value)}
          >
            {options.map((option) => (
              <option key={option.value} value={option.value}>
                {option.label}
              </option>
            ))}
          </select>
          <ChevronDown />
        </span>
      )}
    </Field>
  );
}

const TYPING_PAUSE_MS = 150;

/** A search box that reports its text when the typing pauses. */
export function SearchField(props: {
  label: string;
  placeholder?: string;
  value: string;
  onChange: (value: string) => void;
}) {
  const { label, placeholder = label, value, onChange } = props;
  const [draft, setDraft] = useState<string>();
  const timer = useRef<ReturnType<typeof setTimeout> | undefined>(undefined);
  useEffect(() => () => clearTimeout(timer.current), []);

  const type = (text: string) => {
    setDraft(text);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => {
      onChange(text);
      setDraft(undefined);
    }, TYPING_PAUSE_MS);
  };
  return (
    <span class="search">
      <Search />
      <input
        type="search"
        aria-label={label}
        placeholder={placeholder}
        spellcheck={false}
        maxLength={200}
        value={draft ?? value}
        onInput={({ currentTarget }) => type(currentTarget.value)}
      />
    </span>
  );
}
