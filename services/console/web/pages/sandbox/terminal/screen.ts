// The terminal emulator. It is large, so it loads when the first shell is opened.
import { FitAddon } from '@xterm/addon-fit';
import { type ITheme, Terminal } from '@xterm/xterm';
import '@xterm/xterm/css/xterm.css';
import { resolveColor } from '../../../ui/theme.ts';
import { withConstructedStyles } from './styles.ts';

/** The escapes that make a link, and that write to the clipboard. */
const INERT_OSC = [8, 52];

const NAMED_COLORS = {
  red: '--danger',
  green: '--success',
  yellow: '--warning',
  blue: '--chart-3',
  magenta: '--chart-4',
  cyan: '--accent',
};

function currentTheme(): ITheme {
  const named = Object.entries(NAMED_COLORS).flatMap(([name, variable]) => {
    const color = resolveColor(variable);
    return [
      [name, color],
      [`bright${name[0]!.toUpperCase()}${name.slice(1)}`, color],
    ];
  });
  return {
    ...Object.fromEntries(named),
    background: resolveColor('--surface-sunken'),
    foreground: resolveColor('--text'),
    cursor: resolveColor('--accent'),
    cursorAccent: resolveColor('--surface-sunken'),
    selectionBackground: resolveColor('--chart-1'),
  };
}

/** Whether a key is the browser's: Shift+Tab, which leaves, and Ctrl+C while text is selected. */
const isForBrowser = ({ key, shiftKey, ctrlKey }: KeyboardEvent, terminal: Terminal) =>
  (key === 'Tab' && shiftKey) || (key === 'c' && ctrlKey && terminal.hasSelection());

export type Screen = ReturnType<typeof openScreen>;

/** Draws a terminal that fills `element`. */
export function openScreen(element: HTMLElement) {
  const terminal = new Terminal({
    fontFamily: getComputedStyle(element).getPropertyValue('--font-mono'),
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
    theme: currentTheme(),
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  for (const code of INERT_OSC) terminal.parser.registerOscHandler(code, () => true);
  terminal.attachCustomKeyEventHandler((event) => !isForBrowser(event, terminal));
  const removeStyles = withConstructedStyles(() => terminal.open(element));
  fit.fit();
  // While another tab is shown, it has no size.
  const observer = new ResizeObserver(() => element.clientWidth > 0 && fit.fit());
  observer.observe(element);

  return {
    terminal,
    followTheme: () => void (terminal.options.theme = currentTheme()),
    close() {
      observer.disconnect();
      terminal.dispose();
      removeStyles();
    },
  };
}
