import { Readable } from 'node:stream';
import {
  MAX_COMMAND_MESSAGE_BYTES,
  MORE_WERE_SENT,
  RECEIPT,
} from '../../protocol/runtime/receipts.ts';
import type { MessageBody } from '../http/body.ts';
import type { CommandInterruption } from '../http/exchange.ts';

/** Connect puts a byte of flags and four of length before each message. */
const PREFIX_BYTES = 5;
const END_OF_STREAM = 2;

/**
 * When a connection breaks, a client loses what it has not read yet. So a receipt waits until one that
 * reads this fast would have the message. A burst of a few lines needs no wait.
 */
const READ_BYTES_PER_MS = 256;
const BURST_MS = 64;
/** No more than this waits. It is less than a runtime sends ahead, so it never slows a command. */
const MOST_WAITING = { bytes: 1024 * 1024, messages: 1024 };

/** Messages that are passed on together. */
interface Batch {
  readonly bytes: number;
  readonly messages: number;
}

/** Cuts a stream of Connect's protocol at the ends of its messages. */
export class MessageSplitter {
  #rest: Buffer = Buffer.alloc(0);
  #hasEnded = false;

  /** Whether the message that ends the stream has been given out. */
  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  /** Gives the messages that these bytes complete. Throws at one that is too large. */
  take(more: Buffer): { whole: Buffer; messages: number } {
    const bytes = this.#rest.length > 0 ? Buffer.concat([this.#rest, more]) : more;
    let at = 0;
    let messages = 0;
    while (bytes.length - at >= PREFIX_BYTES) {
      const size = PREFIX_BYTES + bytes.readUInt32BE(at + 1);
      if (size > MAX_COMMAND_MESSAGE_BYTES) throw new Error('A message is too large');
      if (bytes.length - at < size) break;
      this.#hasEnded ||= (bytes[at]! & END_OF_STREAM) !== 0;
      at += size;
      messages++;
    }
    this.#rest = bytes.subarray(at);
    return { whole: bytes.subarray(0, at), messages };
  }
}

/** The message that ends a stream. It is JSON in either codec. */
function endMessage(interruption: CommandInterruption): Buffer {
  const json = Buffer.from(JSON.stringify(interruption));
  const prefix = Buffer.of(END_OF_STREAM, 0, 0, 0, 0);
  prefix.writeUInt32BE(json.length, 1);
  return Buffer.concat([prefix, json]);
}

/** The receipts for messages that have left for the caller, until they are due. */
class WaitingReceipts {
  readonly #batches: (Batch & { readonly dueMs: number })[] = [];
  #bytes = 0;
  #messages = 0;
  #readByMs = 0;
  /** Whether the runtime has been told that some wait. */
  #isHolding = false;
  #timer?: NodeJS.Timeout;

  constructor(private readonly send: (receipts: string) => void) {}

  add(batch: Batch): void {
    const now = performance.now();
    this.#readByMs = Math.min(
      Math.max(this.#readByMs, now) + batch.bytes / READ_BYTES_PER_MS,
      now + MOST_WAITING.bytes / READ_BYTES_PER_MS,
    );
    this.#batches.push({ ...batch, dueMs: this.#readByMs - BURST_MS });
    this.#bytes += batch.bytes;
    this.#messages += batch.messages;
    this.sendDue(now);
  }

  /** Sends those that are due by that time, and any that there is no room for. */
  sendDue(timeMs: number): void {
    clearTimeout(this.#timer);
    const before = this.#messages;
    for (let oldest; (oldest = this.#batches[0]); this.#batches.shift()) {
      const fits = this.#bytes <= MOST_WAITING.bytes && this.#messages <= MOST_WAITING.messages;
      if (fits && oldest.dueMs > timeMs) {
        this.#timer = setTimeout(() => this.sendDue(performance.now()), oldest.dueMs - timeMs);
        break;
      }
      this.#bytes -= oldest.bytes;
      this.#messages -= oldest.messages;
    }
    const count = before - this.#messages;
    if (count === 0 && (this.#isHolding || this.#messages === 0)) return;
    this.#isHolding = this.#messages > 0;
    this.send(RECEIPT.repeat(count) + (this.#isHolding ? MORE_WERE_SENT : ''));
  }
}

/**
 * A command's output on its way to the caller. It passes on only whole messages, so it can end the
 * reply in good order at any time, and it sends the runtime a receipt for each one that has left.
 */
export class CommandStream implements MessageBody {
  readonly stream: Readable;
  readonly #source: Readable;
  readonly #splitter = new MessageSplitter();
  readonly #receipts: WaitingReceipts;
  /** What has been passed on, and has not left yet. */
  readonly #unsent: Batch[] = [];
  #sentBytes = 0;
  #isOver = false;
  #isSettled = false;

  constructor(body: MessageBody | Buffer, sendReceipts: (receipts: string) => void) {
    this.#receipts = new WaitingReceipts(sendReceipts);
    this.#source = Buffer.isBuffer(body) ? Readable.from([body]) : body.stream;
    this.stream = new Readable({ read: () => this.#source.resume() });
    this.#source
      .on('data', (bytes: Buffer) => this.#take(bytes))
      .once('end', () => this.#end())
      .once('close', () => this.#isOver || this.stream.destroy());
  }

  readonly trailers = () => [];

  onSent(bytes: number): void {
    this.#sentBytes += bytes;
    while (this.#unsent[0] && this.#unsent[0].bytes <= this.#sentBytes) {
      const batch = this.#unsent.shift()!;
      this.#sentBytes -= batch.bytes;
      this.#receipts.add(batch);
    }
    if (this.#isSettled) this.settle();
  }

  /** Ends the reply after all that has been passed on. */
  interrupt(interruption: CommandInterruption): void {
    this.settle();
    if (!this.#isOver && !this.#splitter.hasEnded) this.stream.push(endMessage(interruption));
    this.#end();
  }

  /** Stops holding receipts back, for a reply that ends in good order or whose caller has left. */
  settle(): void {
    this.#isSettled = true;
    this.#receipts.sendDue(Infinity);
  }

  #take(bytes: Buffer): void {
    if (this.#isOver) return void this.#source.pause();
    try {
      const { whole, messages } = this.#splitter.take(bytes);
      if (messages === 0) return;
      this.#unsent.push({ bytes: whole.length, messages });
      if (!this.stream.push(whole)) this.#source.pause();
    } catch {
      this.#source.destroy();
      this.stream.destroy();
    }
  }

  #end(): void {
    if (!this.#isOver) this.stream.push(null);
    this.#isOver = true;
  }
}
