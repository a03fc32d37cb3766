import type { Middleware } from 'koa';
import type { ConsoleDeps, ConsoleState } from '../state.ts';
import { fileRoutes } from './files.ts';
import { inspectionRoutes } from './inspection.ts';
import { terminalRoutes } from './terminal.ts';

/** The routes under `/inside/{team|admin}/{id}`, which reach a sandbox's runtime for a page. */
export const insideRoutes = (deps: ConsoleDeps): Middleware<ConsoleState>[] =>
  [terminalRoutes, inspectionRoutes, fileRoutes].map((routerOf) => routerOf(deps).routes());
