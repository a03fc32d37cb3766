export type ErrorCode =
  'invalid' | 'unauthorized' | 'notFound' | 'tooLarge' | 'tooMany' | 'kernelEnded' | 'unavailable';

export class InterpreterError extends Error {
  constructor(
    readonly code: ErrorCode,
    message: string,
  ) {
    super(message);
  }
}
