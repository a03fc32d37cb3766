import { Ellipsis, type LucideIcon } from 'lucide-preact';
import { useId, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { IconButton } from './button.tsx';
import { createStore } from './store.ts';

export interface MenuItem {
  label: string;
  icon?: LucideIcon;
  danger?: boolean;
  onSelect: () => void;
}

const GAP_PX = 4;

const openMenus = createStore(0);

/** Whether any menu is open. */
export const useIsMenuOpen = () => openMenus.use() > 0;

/** Puts a menu under its button, or above it where there is no room. */
function place(menu: HTMLElement, button: Element) {
  const { top, bottom, right } = button.getBoundingClientRect();
  const fitsBelow = bottom + GAP_PX + menu.offsetHeight <= innerHeight;
  menu.style.top = `${fitsBelow ? bottom + GAP_PX : top - GAP_PX - menu.offsetHeight}px`;
  menu.style.left = `${Math.max(GAP_PX, right - menu.offsetWidth)}px`;
}

function moveFocus(menu: HTMLElement, event: KeyboardEvent) {
  const items = [...menu.querySelectorAll('button')];
  const at = items.indexOf(document.activeElement as HTMLButtonElement);
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: -1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  items.at(to % items.length)?.focus();
}

/** A "…" button that opens a list of acts. `false` stands for an act that does not apply. */
export function Menu({ label, items }: { label: string; items: (MenuItem | false)[] }) {
  const id = useId();
  const menu = useRef<HTMLDivElement>(null);
  const [isOpen, setIsOpen] = useState(false);
  const close = () => menu.current?.hidePopover();

  useLayoutEffect(() => {
    if (!isOpen) return;
    const element = menu.current!;
    const follow = () => place(element, element.previousElementSibling!);
    follow();
    element.querySelector('button')?.focus({ preventScroll: true });
    addEventListener('scroll', follow, true);
    openMenus.set(openMenus.get() + 1);
    return () => {
      removeEventListener('scroll', follow, true);
      openMenus.set(openMenus.get() - 1);
    };
  }, [isOpen]);

  return (
    <>
      <IconButton icon={Ellipsis} label={label} aria-haspopup="menu" popovertarget={id} />
      <div
        ref={menu}
        id={id}
        class="menu"
        popover="auto"
        role="menu"
        aria-label={label}
        onToggle={({ newState }) => setIsOpen(newState === 'open')}
        onKeyDown={(event) => (event.key === 'Tab' ? close() : moveFocus(menu.current!, event))}
      >
        {isOpen &&
          items
            .filter((item) => item !== false)
            .map(({ label, icon: Icon, danger, onSelect }) => (
              <button
                key={label}
                type="button"
                role="menuitem"
                class={danger ? 'menu-danger' : undefined}
                onClick={() => {
                  close();
                  onSelect();
                }}
              >
                {Icon && <Icon />}
                {label}
              </button>
            ))}
      </div>
    </>
  );
}
