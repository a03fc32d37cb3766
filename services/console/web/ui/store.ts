import { useLayoutEffect, useState } from 'preact/hooks';

/** A value that any code can set, and that components follow with `use`. */
export function createStore<T>(initial: T) {
  let value = initial;
  const listeners = new Set<(value: T) => void>();
  return {
    get: () => value,
    set(next: T) {
      value = next;
      for (const listener of listeners) listener(next);
    },
    use(): T {
      const [seen, setSeen] = useState(value);
      useLayoutEffect(() => {
        setSeen(value);
        listeners.add(setSeen);
        return () => void listeners.delete(setSeen);
      }, []);
      return seen;
    },
  };
}
