import type { ComponentType } from 'preact';
import { lazy, Route, Router } from 'preact-iso';

/** A page's script loads when it is first shown. */
const page = (load: () => Promise<ComponentType>) => lazy(load);

/** Every page, by its address. */
const PAGES: Record<string, ComponentType> = {
  // Home

  // Sandboxes

  // Snapshots

  // Templates and volumes

  // Keys

  // Usage

  // Signing in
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
