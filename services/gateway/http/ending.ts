/** An exchange's early end. An AbortSignal is costly to make, so there is none until one is asked for. */
export class Ending {
  #controller?: AbortController;
  #reason?: Error;
  #listener?: () => void;

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#reason) this.#controller.abort(this.#reason);
    return this.#controller.signal;
  }

  onAbort(listener: (() => void) | undefined): void {
    this.#listener = listener;
    if (this.#reason) listener?.();
  }

  abort(reason: Error): void {
    if (this.#reason) return;
    this.#reason = reason;
    this.#controller?.abort(reason);
    this.#listener?.();
  }
}
