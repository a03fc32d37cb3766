import { CircleAlert, CircleCheck, X } from 'lucide-preact';
import type { ComponentChildren } from 'preact';
import { IconButton } from './button.tsx';
import { createStore } from './store.ts';

interface Toast {
  id: number;
  message: ComponentChildren;
  tone: 'success' | 'danger';
}

const MAX_TOASTS = 4;
const SUCCESS_SHOWN_MS = 6000;

const toasts = createStore<Toast[]>([]);
let lastId = 0;

const dismiss = (id: number) => toasts.set(toasts.get().filter((shown) => shown.id !== id));

/** Tells how an act went. A failure stays until it is dismissed. */
export function toast(message: ComponentChildren, tone: Toast['tone'] = 'success') {
  const id = ++lastId;
  toasts.set([...toasts.get(), { id, message, tone }].slice(-MAX_TOASTS));
  if (tone === 'success') setTimeout(() => dismiss(id), SUCCESS_SHOWN_MS);
}

export function Toasts() {
  return (
    <section class="toasts" aria-label="Notifications" aria-live="polite">
      {toasts.use().map(({ id, message, tone }) => (
        <div key={id} class={`toast tone-${tone}`}>
          {tone === 'success' ? <CircleCheck /> : <CircleAlert />}
          <p>{message}</p>
          <IconButton icon={X} label="Dismiss" onClick={() => dismiss(id)} />
        </div>
      ))}
    </section>
  );
}
