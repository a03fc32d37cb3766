import { ChevronLeft } from 'lucide-preact';
import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';

export function useTitle(title: string) {
  useLayoutEffect(() => {
    document.title = `${title} · Sandbar`;
  }, [title]);
}

/** Where the browser loaded the console. Until it leaves that page, the focus stays at the top. */
let landingPath: string | undefined = location.pathname;

interface PageProps {
  title: string;
  description?: ComponentChildren;
  /** The list that this page is an item of. */
  parent?: { label: string; href: string };
  /** Shown beside the title, such as a state's badge. */
  status?: ComponentChildren;
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

/** A page's header and body. It names the tab, and takes the focus as a page load would. */
export function Page({ title, description, parent, status, actions, children }: PageProps) {
  const heading = useRef<HTMLHeadingElement>(null);
  useTitle(title);
  useLayoutEffect(() => {
    if (location.pathname === landingPath) return;
    landingPath = undefined;
    heading.current?.focus({ preventScroll: true });
  }, [title]);

  return (
    <div class="page">
      <header class="page-header">
        <div class="page-heading">
          {parent && (
            <a class="page-parent" href={parent.href}>
              <ChevronLeft />
              {parent.label}
            </a>
          )}
          <div class="row">
            <h1 ref={heading} tabIndex={-1}>
              {title}
            </h1>
            {status}
          </div>
          {description && <p class="muted">{description}</p>}
        </div>
        {actions && <div class="row">{actions}</div>}
      </header>
      {children}
    </div>
  );
}

interface CardProps {
  title?: string;
  description?: ComponentChildren;
  actions?: ComponentChildren;
  /** No padding, for a table or a log. */
  flush?: boolean;
  children?: ComponentChildren;
}

export function Card({ title, description, actions, flush, children }: CardProps) {
  return (
    <section class="card">
      {title && (
        <header class="card-header">
          <div>
            <h2>{title}</h2>
            {description && <p class="muted small">{description}</p>}
          </div>
          {actions && <div class="row">{actions}</div>}
        </header>
      )}
      <div class={flush ? 'card-flush' : 'card-body'}>{children}</div>
    </section>
  );
}
