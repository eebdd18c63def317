import type * as nats from "@nats-io/jetstream";
import { overlay } from "./deliver.js";
import { hasCode, ignore, toError } from "./errors.js";
import { Received } from "./message.js";
import { type Receiver, report } from "./receive.js";
import { handled, sleep } from "./waiting.js";

type Delivery = Omit<nats.JsMsg, keyof Received>;

/** A consumer's message. Its ack() goes to the stream, which decides how long the body lives. */
export type JsMsg = Received & Delivery;
export type ConsumerMessages = Omit<nats.ConsumerMessages, typeof Symbol.asyncIterator> & AsyncIterable<JsMsg>;

type WithCallback<Options> = Omit<Options, "callback"> & { callback?: (msg: JsMsg) => unknown };
type ConsumeOptions = WithCallback<nats.ConsumeMessages> | WithCallback<nats.ConsumeBytes>;

export type Consumer = Omit<nats.Consumer, "next" | "fetch" | "consume"> & {
  next(options?: nats.NextOptions): Promise<JsMsg | null>;
  fetch(options?: nats.FetchOptions): Promise<ConsumerMessages>;
  consume(options?: ConsumeOptions): Promise<ConsumerMessages>;
};

export type PushConsumer = Omit<nats.PushConsumer, "consume"> & {
  consume(options?: WithCallback<nats.PushConsumerOptions>): Promise<ConsumerMessages>;
};

/** The most messages that are taken out of the buffer of nats.js, to be reported as in progress. */
const MAX_AHEAD = 1000;

export function wrapConsumer(receiver: Receiver, consumer: nats.Consumer): Consumer {
  const wrapped: Pick<Consumer, "next" | "fetch" | "consume"> = {
    async next(options) {
      const loader = await Loader.of(receiver, consumer);
      const raw = await consumer.next(options);
      return raw && loader.load(raw);
    },
    fetch: async (options) => (await Loader.of(receiver, consumer)).wrap(await consumer.fetch(options)),
    consume: async ({ callback, ...options } = {}) =>
      (await Loader.of(receiver, consumer)).wrap(await consumer.consume(options), callback),
  };
  return overlay(consumer, wrapped);
}

export function wrapPushConsumer(receiver: Receiver, consumer: nats.PushConsumer): PushConsumer {
  const consume: PushConsumer["consume"] = async ({ callback, ...options } = {}) =>
    (await Loader.of(receiver, consumer)).wrap(await consumer.consume(options), callback);
  return overlay(consumer, { consume });
}

/** Loads the bodies of one call's messages, and keeps the stream from redelivering those that wait. */
class Loader {
  /** Messages that were taken early from source, while a body was loading. */
  readonly #ahead: { next: Promise<IteratorResult<nats.JsMsg>>; raw?: nats.JsMsg }[] = [];
  #source: { messages: nats.ConsumerMessages; iterator: AsyncIterator<nats.JsMsg> } | undefined;
  #reported = performance.now();

  private constructor(
    private readonly receiver: Receiver,
    private readonly policy: string,
    private readonly ackWait: number,
  ) {}

  static async of(receiver: Receiver, consumer: nats.Consumer | nats.PushConsumer): Promise<Loader> {
    // A bound push consumer may not look itself up, and is taken to have the server's defaults.
    const { config } = await consumer.info(true).catch(() => ({ config: undefined }));
    return new Loader(receiver, config?.ack_policy ?? "explicit", (config?.ack_wait ?? 30e9) / 1e6);
  }

  wrap(messages: nats.ConsumerMessages, callback?: (msg: JsMsg) => unknown): ConsumerMessages {
    const loop = this.#iterate(messages);
    if (!callback) return overlay(messages, { [Symbol.asyncIterator]: () => loop });
    const run = async () => {
      for await (const msg of loop) {
        try {
          const failed = (error: unknown) => report(this.receiver, error, msg.subject);
          void this.receiver.transport.link.track(Promise.resolve(callback(msg)).catch(failed));
        } catch (error) {
          messages.stop(toError(error)); // As in nats.js, closed() resolves with the error.
        }
      }
    };
    run().catch(ignore);
    return overlay(messages, { [Symbol.asyncIterator]: () => loop });
  }

  /** Returns a message with its body. After a failure it leaves the message for later, or ends it if its body has gone. */
  async load(raw: nats.JsMsg): Promise<JsMsg> {
    const msg = Object.assign(new Received(this.receiver, raw), delivery(raw));
    if (msg.ready) return msg;
    const keep = () => this.#keep(raw);
    const extending = setInterval(keep, this.ackWait / 8);
    try {
      keep();
      for (;;) {
        try {
          await msg.admit();
          return msg;
        } catch (error) {
          if (this.policy === "explicit") {
            if (hasCode(error, "not_found", "lost")) raw.term(error.code);
            else raw.nak(Math.min(1000 * 2 ** (raw.info.deliveryCount - 1), 60_000));
            throw error;
          }
          // Under the other policies one message cannot be left for later.
          if (!hasCode(error, "unavailable", "no_server") || this.receiver.transport.link.nc.isClosed()) throw error;
          report(this.receiver, error, raw.subject);
          await sleep(1000);
        }
      }
    } finally {
      clearInterval(extending);
    }
  }

  async *#iterate(messages: nats.ConsumerMessages): AsyncGenerator<JsMsg> {
    const iterator = messages[Symbol.asyncIterator]();
    this.#source = { messages, iterator };
    try {
      for (let next; !(next = await (this.#ahead.shift()?.next ?? iterator.next())).done;) {
        const raw = next.value;
        const end = this.receiver.transport.link.begin();
        try {
          yield await this.load(raw);
        } catch (error) {
          report(this.receiver, error, raw.subject);
        } finally {
          end();
        }
      }
    } finally {
      messages.stop();
      iterator.return?.().catch(ignore);
    }
  }

  /** Reports the loading message and those behind it as in progress, if that is due. */
  #keep(loading: nats.JsMsg): void {
    const { nc } = this.receiver.transport.link;
    if (
      this.policy === "none" ||
      performance.now() - this.#reported < this.ackWait / 4 ||
      nc.isClosed() ||
      nc.isDraining()
    )
      return;
    this.#reported = performance.now();
    loading.working();
    for (const { raw } of this.#ahead) raw?.working();
    if (!this.#source) return;
    const { messages, iterator } = this.#source;
    for (let pending = messages.getPending(); pending > 0 && this.#ahead.length < MAX_AHEAD; pending--) {
      const entry: { next: Promise<IteratorResult<nats.JsMsg>>; raw?: nats.JsMsg } = { next: handled(iterator.next()) };
      this.#ahead.push(entry);
      entry.next.then((next) => next.done || (entry.raw = next.value).working()).catch(ignore);
    }
  }
}

function delivery(raw: nats.JsMsg): Delivery {
  const { redelivered, info, seq, sid, time, timestamp, timestampNanos } = raw;
  return {
    redelivered,
    info,
    seq,
    sid,
    time,
    timestamp,
    timestampNanos,
    ack: () => raw.ack(),
    nak: (millis) => raw.nak(millis),
    working: () => raw.working(),
    next: (subject, options) => raw.next(subject, options),
    term: (reason) => raw.term(reason),
    ackAck: (options) => raw.ackAck(options),
  };
}
