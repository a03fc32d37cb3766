import type { ComponentChildren } from 'preact';
import { useLocation } from 'preact-iso';
import { useEffect, useErrorBoundary } from 'preact/hooks';
import type { Me } from '../../../protocol/api/session.ts';
import { useGet } from '../api/hooks.ts';
import { MeContext } from '../api/me.ts';
import { Card, Page } from '../ui/page.tsx';
import { ErrorState } from '../ui/states.tsx';
import { Brand } from './brand.tsx';
import { Sidebar } from './sidebar.tsx';

/** What surrounds every page of someone who is signed in. */
export function Frame({ children }: { children: ComponentChildren }) {
  const me = useGet<Me>('/team/me');
  if (!me.data) {
    return (
      me.error && (
        <main class="centered">
          <h1>
            <Brand />
          </h1>
          <Card>
            <ErrorState error={me.error} retry={me.refetch} />
          </Card>
        </main>
      )
    );
  }
  return (
    <MeContext.Provider value={me.data}>
      <a class="skip-link" href="#content">
        Skip to content
      </a>
      <div class="frame">
        <Sidebar />
        <main id="content" tabIndex={-1}>
          <PageErrors>{children}</PageErrors>
        </main>
      </div>
    </MeContext.Provider>
  );
}

/** Keeps the sidebar working when a page throws, or when an upgrade has removed its script. */
function PageErrors({ children }: { children: ComponentChildren }) {
  const [error, reset] = useErrorBoundary((thrown) => reportError(thrown));
  useEffect(reset, [useLocation().path]);
  if (!error) return <>{children}</>;
  return (
    <Page title="Something went wrong">
      <Card>
        <ErrorState error={error} retry={() => location.reload()} />
      </Card>
    </Page>
  );
}
