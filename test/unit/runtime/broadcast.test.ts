import { expect } from 'chai';
import fc from 'fast-check';
import { Broadcast } from '../../../services/runtime/process/output.ts';
import { UnreadBudget } from '../../../services/runtime/process/unread-output.ts';

describe("a command's readers", () => {
  let flowing: boolean;
  let onFlow: () => void;
  let broadcast: Broadcast<number>;
  let gone: number[];
  let wasReadToEnd: boolean;

  /** Each item weighs 1, a loss is told as its size, negated, and a repeat as 0. */
  const newBroadcast = (budget: UnreadBudget, backlogBytes = 4) =>
    new Broadcast<number>({
      setFlowing: (value: boolean) => (flowing = value) && onFlow(),
      describeRepeat: () => 0,
      describeLoss: (bytes) => -bytes,
      onGone: ({ item }) => gone.push(item),
      onReadToEnd: () => (wasReadToEnd = true),
      budget,
      backlogBytes,
      patienceMs: 1,
      overheadBytes: 0,
    });

  beforeEach(() => {
    onFlow = () => {};
    gone = [];
    wasReadToEnd = false;
    broadcast = newBroadcast(new UnreadBudget(4));
  });

  function attach() {
    const hangUp = new AbortController();
    const reader = broadcast.attach(hangUp.signal);
    const events = reader.events.read(1000, hangUp.signal);
    const take = async (count: number, { confirms = true } = {}) => {
      const taken = [];
      while (taken.length < count) {
        const { value, done } = await events.next();
        taken.push(value);
        if (confirms && !done) reader.confirm();
      }
      return taken;
    };
    return { ...reader, take, hangUp: () => hangUp.abort() };
  }

  const send = (...items: number[]) => items.forEach((item) => broadcast.send(item, 1));

  it('stop the source when one is behind, until it has caught up by half', async () => {
    const reader = attach();
    send(1, 2, 3, 4);
    await reader.take(1);
    expect(flowing).to.equal(false);
    await reader.take(1);
    expect(flowing).to.equal(true);
  });

  it('let the source run when the one that was behind hangs up', () => {
    const reader = attach();
    send(1, 2, 3, 4);
    reader.hangUp();
    expect(flowing).to.equal(true);
  });

  it('lose a stalled one, with an error, once a new one is kept waiting', async () => {
    const stalled = attach();
    send(1, 2, 3, 4);
    const fresh = attach();
    expect(await fresh.take(4)).to.eql([1, 2, 3, 4]);
    await new Promise<void>((resolve) => (onFlow = resolve));
    send(5);
    broadcast.end(6);
    expect(await fresh.take(3)).to.eql([5, 6, undefined]);
    expect(await stalled.take(1).catch((error: Error) => error.message)).to.match(/lost output/);
  });

  it('get all that was queued before the end', async () => {
    const reader = attach();
    send(1, 2, 3, 4);
    broadcast.end(5);
    expect(await reader.take(6)).to.eql([1, 2, 3, 4, 5, undefined]);
  });

  it('get what no reader took, after a count of what did not fit, and only once', async () => {
    const first = attach();
    send(1, 2, 3);
    await first.take(1);
    first.hangUp();
    send(4, 5, 6, 7);
    broadcast.end(8);
    expect(wasReadToEnd).to.equal(false);
    expect(await attach().take(7)).to.eql([-2, 4, 5, 6, 7, 8, undefined]);
    expect(wasReadToEnd).to.equal(true);
    expect(await attach().take(2)).to.eql([8, undefined]);
  });

  it('get again what was on its way to one that left, but for what it confirmed late', async () => {
    const first = attach();
    send(1, 2, 3);
    await first.take(3, { confirms: false });
    first.hangUp();
    first.confirm();
    expect(await attach().take(2)).to.eql([2, 3]);
  });

  it('are told, once, that they may get what one that broke off had', async () => {
    const first = attach();
    send(1);
    await first.take(1, { confirms: false });
    first.hangUp();
    first.doubt();
    expect(await attach().take(2)).to.eql([0, 1]);
    send(2);
    expect(await attach().take(1)).to.eql([2]);
  });

  it('may be repeated to by a later runtime while one is ahead of its confirmations', async () => {
    const reader = attach();
    send(1, 2);
    await reader.take(2, { confirms: false });
    reader.setAhead(true);
    reader.confirm();
    expect(broadcast.mayRepeat).to.equal(true);
    reader.confirm();
    reader.setAhead(false);
    expect(broadcast.mayRepeat).to.equal(false);
  });

  it('stop the source when one takes all and confirms nothing', async () => {
    const reader = attach();
    send(1, 2, 3, 4);
    await reader.take(4, { confirms: false });
    expect(flowing).to.equal(false);
    reader.confirm();
    reader.confirm();
    expect(flowing).to.equal(true);
  });

  it('lose nothing to a noisier command', async () => {
    const budget = new UnreadBudget(4);
    const noisy = newBroadcast(budget);
    broadcast = newBroadcast(budget);
    for (const item of [1, 2, 3, 4]) noisy.send(item, 1);
    send(1);
    for (const item of [5, 6, 7]) noisy.send(item, 1);
    expect(await attach().take(1)).to.eql([1]);
  });

  it('between them get each item, and none that was confirmed before they came', async () => {
    const step = fc.tuple(
      fc.constantFrom('send', 'send', 'attach', 'take', 'confirm', 'hangUp'),
      fc.nat(2),
    );
    const property = fc.asyncProperty(fc.array(step, { size: 'medium' }), async (steps) => {
      broadcast = newBroadcast(new UnreadBudget(Infinity), Infinity);
      gone = [];
      const confirmed = new Set<number>();
      const readers = [];
      let sent = 0;
      function join() {
        const hangUp = new AbortController();
        const { events: mailbox, confirm } = broadcast.attach(hangUp.signal);
        const events = mailbox.read(1000, hangUp.signal);
        const confirmedBefore = new Set(confirmed);
        const taken = [];
        let last = 0;
        async function take() {
          const { value } = await events.next();
          expect(value).to.be.above(last);
          expect(confirmedBefore.has(value)).to.equal(false);
          taken.push((last = value));
        }
        function confirmOne() {
          if (taken.length === 0) return;
          confirmed.add(taken.shift());
          confirm();
        }
        return { mailbox, hangUp, take, confirmOne };
      }
      for (const [action, index] of steps) {
        if (action === 'send') send(++sent);
        if (action === 'attach') readers[index] ??= join();
        if (action === 'take' && readers[index]?.mailbox.weight) await readers[index].take();
        if (action === 'confirm') readers[index]?.confirmOne();
        if (action === 'hangUp') readers.splice(index, 1, undefined)[0]?.hangUp.abort();
      }
      for (const reader of readers) reader?.hangUp.abort();
      for (const reader = join(); reader.mailbox.weight > 0; reader.confirmOne())
        await reader.take();
      expect(confirmed.size).to.equal(sent);
      expect(gone).to.eql(Array.from({ length: sent }, (_, index) => index + 1));
    });
    await fc.assert(property, { seed: 49983 });
  });

  it('are limited in number', () => {
    Array.from({ length: 32 }, attach);
    expect(attach).to.throw('at most 32 readers');
  });
});
