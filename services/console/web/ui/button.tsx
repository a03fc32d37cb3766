import { LoaderCircle, type LucideIcon } from 'lucide-preact';
import type { ButtonHTMLAttributes, ComponentChildren } from 'preact';

interface Look {
  /** A page has one `primary` button at most. @default 'plain' */
  variant?: 'plain' | 'primary' | 'danger' | 'ghost';
  small?: boolean;
  icon?: LucideIcon;
  children?: ComponentChildren;
}

const classOf = ({ variant = 'plain', small, children }: Look) =>
  `button button-${variant}${small ? ' button-small' : ''}${children ? '' : ' button-square'}`;

export type ButtonProps = Look &
  Omit<ButtonHTMLAttributes<HTMLButtonElement>, 'icon' | 'class' | 'role'> & {
    /** Shows a spinner and ignores clicks. Unlike a disabled button, it keeps the focus. */
    busy?: boolean;
  };

export function Button(props: ButtonProps) {
  const { variant: _variant, small: _small, icon: Icon, busy, children, onClick, ...rest } = props;
  return (
    <button
      type="button"
      {...rest}
      class={classOf(props)}
      aria-disabled={busy || undefined}
      onClick={busy ? (event) => event.preventDefault() : onClick}
    >
      {busy ? <LoaderCircle class="spin" /> : Icon && <Icon />}
      {children}
    </button>
  );
}

/** A button that shows only an icon. The label is its name and its tooltip. */
export function IconButton({ label, ...rest }: ButtonProps & { label: string; icon: LucideIcon }) {
  return <Button variant="ghost" small aria-label={label} title={label} {...rest} />;
}

/** A link that looks like a button. */
export function LinkButton(props: Look & { href: string; download?: string; external?: boolean }) {
  const { icon: Icon, href, download, external, children } = props;
  return (
    <a
      class={classOf(props)}
      href={href}
      download={download}
      target={external ? '_blank' : undefined}
      rel={external ? 'noopener noreferrer' : undefined}
    >
      {Icon && <Icon />}
      {children}
    </a>
  );
}
