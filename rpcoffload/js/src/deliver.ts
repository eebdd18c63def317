// Hands messages to the application, in order and with their bodies: through a loop or to a callback.
import type { Msg as NatsMsg, Subscription as NatsSubscription } from "@nats-io/nats-core";
import { MiB } from "./bytes.js";
import { Msg } from "./message.js";
import { type Receiver, report } from "./receive.js";
import { Budget, Sequence } from "./waiting.js";

/** A callback as in nats.js. If it returns a promise, the message's body is kept until that settles. */
export type Callback = (error: Error | null, msg: Msg) => unknown;

/** A subscription of nats.js whose messages have their bodies. */
export type Subscription = Omit<NatsSubscription, "callback" | typeof Symbol.asyncIterator> & AsyncIterable<Msg>;

/** The most bytes of offloaded bodies that the unfinished calls of one callback may have in memory. */
const HANDLING = 256 * MiB;

/** Returns an object that is target except for some members. */
export function overlay<T extends object, O extends object>(target: T, overrides: O): Omit<T, keyof O> & O {
  return new Proxy(target, {
    get(_, name) {
      if (Object.hasOwn(overrides, name)) return Reflect.get(overrides, name);
      const member: unknown = Reflect.get(target, name);
      return typeof member === "function" ? (member.bind(target) as unknown) : member;
    },
  }) as unknown as Omit<T, keyof O> & O;
}

function drop(msg: Msg, error: unknown): void {
  msg.refuse(error);
  report(msg.receiver, error, msg.subject);
}

/** Yields the messages whose bodies could be had, and reports the others. */
export async function* iterate(
  receiver: Receiver,
  source: AsyncIterable<NatsMsg>,
  drainWaits: boolean,
): AsyncGenerator<Msg> {
  const { link } = receiver.transport;
  const endLoop = drainWaits ? link.begin() : undefined;
  try {
    for await (const raw of source) {
      const msg = new Msg(receiver, raw);
      const end = link.begin();
      try {
        if (!msg.ready) await msg.admit();
        yield msg;
      } catch (error) {
        drop(msg, error);
      } finally {
        end();
      }
    }
  } finally {
    endLoop?.();
  }
}

/** Returns a callback for nats.js that calls the application's. As in nats.js, one call does not wait for the last one's promise. */
export function dispatch(receiver: Receiver, callback: Callback): (error: Error | null, raw: NatsMsg) => void {
  const { link } = receiver.transport;
  const { manualAck, streaming } = receiver.settings;
  const order = new Sequence();
  const memory = new Budget(HANDLING);

  const run = async (msg: Msg) => {
    const end = link.begin();
    try {
      await callback(null, msg);
      if (msg.remote?.failure) drop(msg, msg.remote.failure);
      else if (!manualAck) msg.ack();
    } catch (error) {
      drop(msg, error);
    } finally {
      end();
    }
  };

  return (error, raw) => {
    if (error) {
      void order.settled.then(() => callback(error, raw as never));
      return;
    }
    const msg = new Msg(receiver, raw);
    if (msg.remote) msg.remote.ackWhenRead = false;
    if (msg.ready && order.idle) {
      void run(msg);
      return;
    }
    const admitted = order.add(async () => {
      await msg.admit();
      const release = await memory.claim(msg.offloaded && !streaming ? msg.data.length : 0);
      void run(msg).finally(release);
    });
    void link.track(admitted.catch((cause: unknown) => drop(msg, cause)));
  };
}
