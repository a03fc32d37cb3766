import { ChevronLeft, ChevronRight } from 'lucide-preact';
import type { ComponentChildren } from 'preact';
import { useRef } from 'preact/hooks';
import { useAddressQuery } from './address.ts';
import { Button } from './button.tsx';

/** A list's footer, which pages by the `cursor` in the address. */
export function Pager({ next, children }: { next?: string; children?: ComponentChildren }) {
  const [{ cursor }, change] = useAddressQuery();
  /** The API pages only forwards, so this remembers which cursor led to which. */
  const earlier = useRef(new Map<string, string | undefined>()).current;
  if (!cursor && !next && !children) return null;
  const goOn = () => {
    earlier.set(next!, cursor);
    change({ cursor: next });
    scrollTo(0, 0);
  };
  return (
    <div class="card-footer">
      <span>{children}</span>
      {(cursor || next) && (
        <div class="row">
          <Button
            small
            icon={ChevronLeft}
            disabled={!cursor}
            onClick={() => change({ cursor: earlier.get(cursor!) })}
          >
            {cursor && !earlier.has(cursor) ? 'First page' : 'Previous'}
          </Button>
          <Button small disabled={!next} onClick={goOn}>
            Next
            <ChevronRight />
          </Button>
        </div>
      )}
    </div>
  );
}
