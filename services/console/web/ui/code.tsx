import { Copy } from 'lucide-preact';
import type { ComponentChildren } from 'preact';
import { IconButton } from './button.tsx';
import { toast } from './toast.tsx';

async function copy(text: string) {
  try {
    await navigator.clipboard.writeText(text);
    toast('Copied');
  } catch {
    toast('The browser did not allow copying. Select the text and copy it.', 'danger');
  }
}

export function CopyButton({ text, label = 'Copy' }: { text: string; label?: string }) {
  return <IconButton icon={Copy} label={label} onClick={() => void copy(text)} />;
}

/** Text to copy. `children` is the same text, marked up. */
export function CodeBlock(props: { label: string; text: string; children?: ComponentChildren }) {
  const { label, text, children } = props;
  return (
    <div class="code-block">
      <pre role="group" aria-label={label} tabIndex={0}>
        {children ?? text}
      </pre>
      <CopyButton text={text} label={`Copy ${label}`} />
    </div>
  );
}
