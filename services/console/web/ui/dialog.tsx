import { useMutation } from '@tanstack/preact-query';
import { X } from 'lucide-preact';
import type { ComponentChildren } from 'preact';
import { useId, useLayoutEffect, useRef } from 'preact/hooks';
import { refresh } from '../api/hooks.ts';
import { Button, IconButton } from './button.tsx';
import { Notice } from './states.tsx';
import { createStore } from './store.ts';
import { toast } from './toast.tsx';

interface DialogProps {
  title: string;
  description?: ComponentChildren;
  onClose: () => void;
  children?: ComponentChildren;
}

/** A modal dialog, open for as long as it is rendered. */
export function Dialog({ title, description, onClose, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const element = dialog.current!;
    element.showModal();
    // Closing, unlike removing, gives the focus back to what opened it.
    return () => element.close();
  }, []);

  return (
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose}>
      <h2 id={id}>{title}</h2>
      {description && <p class="dialog-description">{description}</p>}
      {children}
      <span class="dialog-close">
        <IconButton icon={X} label="Close" onClick={onClose} />
      </span>
    </dialog>
  );
}

interface FormDialogProps extends DialogProps {
  /** The verb on the button. */
  submitLabel: string;
  danger?: boolean;
  /** If it throws, the dialog shows the error and stays. Otherwise it closes, and the screen is read again. */
  onSubmit: (form: FormData) => Promise<unknown>;
}

export function FormDialog({ submitLabel, danger, onSubmit, children, ...rest }: FormDialogProps) {
  const isShown = useRef(true);
  useLayoutEffect(() => () => void (isShown.current = false), []);
  const submission = useMutation({
    mutationFn: onSubmit,
    onSuccess: () => void refresh(),
    // Closing the dialog does not stop the act, whose failure must still be told.
    onError: (error) => isShown.current || toast(error.message, 'danger'),
  });
  return (
    <Dialog {...rest}>
      <form
        class="stack"
        onSubmit={(event) => {
          event.preventDefault();
          if (submission.isPending) return;
          submission.mutate(new FormData(event.currentTarget), { onSuccess: rest.onClose });
        }}
      >
        {children}
        {submission.error && <Notice tone="danger">{submission.error.message}</Notice>}
        <div class="dialog-actions">
          <Button onClick={rest.onClose}>Cancel</Button>
          <Button type="submit" variant={danger ? 'danger' : 'primary'} busy={submission.isPending}>
            {submitLabel}
          </Button>
        </div>
      </form>
    </Dialog>
  );
}

interface Confirmation {
  /** A question, such as "Delete this volume?". */
  title: string;
  /** What will be lost. */
  description: ComponentChildren;
  submitLabel: string;
  onSubmit: () => Promise<unknown>;
}

type Question = Omit<FormDialogProps, 'onClose'>;

/** One that comes late, as after an upload, waits its turn: it must not take the place of one being answered. */
const questions = createStore<{ id: number; question: Question }[]>([]);
let lastId = 0;

// A question is about the page that asked it.
addEventListener('popstate', () => questions.set([]));

/** Opens a form that outlives its opener, such as a row of a live list. */
export const askThen = (question: Question) =>
  questions.set([...questions.get(), { id: ++lastId, question }]);

/** Asks before a destructive act, and then does it. The focus starts on Cancel. */
export const confirmThen = (confirmation: Confirmation) =>
  askThen({ ...confirmation, danger: true });

export function Confirmations() {
  const [first] = questions.use();
  if (!first) return null;
  const close = () => questions.set(questions.get().filter((each) => each !== first));
  return <FormDialog key={first.id} {...first.question} onClose={close} />;
}
