import type { ComponentType } from 'preact';
import { lazy, Route, Router } from 'preact-iso';

/** A page's script loads when it is first shown. The router would swallow a failure, so the page throws it. */
const page = (load: () => Promise<ComponentType>) =>
  lazy<ComponentType>(() =>
    load().catch((error: unknown) => () => {
      throw error;
    }),
  );

/** Every page, by its address. */
const PAGES: Record<string, ComponentType> = {
  // Home
  '/': page(async () => (await import('./pages/overview/overview.tsx')).Overview),
  '/start': page(async () => (await import('./pages/overview/get-started.tsx')).GetStarted),
  '/sandboxes': page(async () => (await import('./pages/sandboxes/sandboxes.tsx')).Sandboxes),
  '/audit': page(async () => (await import('./pages/audit.tsx')).Audit),

  // Sandboxes
  '/sandboxes/:id/:tab?': page(async () => (await import('./pages/sandbox/sandbox.tsx')).Sandbox),

  // Snapshots
  '/snapshots': page(async () => (await import('./pages/snapshots/snapshots.tsx')).Snapshots),

  // Templates and volumes
  '/templates': page(async () => (await import('./pages/templates/templates.tsx')).Templates),
  '/templates/:name': page(async () => (await import('./pages/templates/template.tsx')).Template),
  '/volumes': page(async () => (await import('./pages/volumes.tsx')).Volumes),

  // Keys
  '/keys/:team?': page(async () => (await import('./pages/keys/keys.tsx')).Keys),

  // Usage
  '/usage': page(async () => (await import('./pages/usage/usage.tsx')).Usage),

  // Signing in
  '/sign-in': page(async () => (await import('./pages/sign-in.tsx')).SignIn),
};

const NotFound = page(async () => (await import('./pages/not-found.tsx')).NotFound);

export function Routes() {
  return (
    <Router>
      {Object.entries(PAGES).map(([path, component]) => (
        <Route key={path} path={path} component={component} />
      ))}
      <Route default component={NotFound} />
    </Router>
  );
}
