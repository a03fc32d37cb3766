import { store } from './storage.ts';
import { createStore } from './store.ts';

export type Theme = 'system' | 'light' | 'dark';

const root = document.documentElement;
const systemDark = matchMedia('(prefers-color-scheme: dark)');

// public/theme.js has read the stored choice already.
const theme = createStore((root.dataset.theme ?? 'system') as Theme);
const isSystemDark = createStore(systemDark.matches);
systemDark.addEventListener('change', ({ matches }) => isSystemDark.set(matches));

export const useTheme = theme.use;

export function chooseTheme(choice: Theme) {
  root.dataset.theme = choice;
  theme.set(choice);
  store('theme', choice);
}

/** Whether the page is dark now. What paints a canvas redraws when this changes. */
export function useIsDark(): boolean {
  const choice = theme.use();
  const system = isSystemDark.use();
  return choice === 'system' ? system : choice === 'dark';
}

/** The `rgb(...)` that a variable such as `--accent` stands for in the current theme. */
export function resolveColor(variable: string): string {
  const probe = document.body.appendChild(document.createElement('span'));
  probe.style.color = `var(${variable})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}
