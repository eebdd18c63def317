import type * as nats from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import type { Payload } from "./bytes.js";
import { type Consumer, type PushConsumer, wrapConsumer, wrapPushConsumer } from "./consume.js";
import { overlay } from "./deliver.js";
import { hasCode, OffloadError } from "./errors.js";
import { noResponders } from "./link.js";
import { Received } from "./message.js";
import { type Abortable, DEFAULT_TTL, merge, type SendOptions } from "./options.js";
import type { Receiver } from "./receive.js";
import { encoded, fits, offload, OFFLOADED_SIZE, pack, type Packed, type Settings } from "./send.js";
import { Sequence } from "./waiting.js";
import { copyHeaders } from "./wire/marks.js";

/** Here ttl is the message's own, as in nats.js. */
export type JetStreamPublishOptions = Partial<nats.JetStreamPublishOptions> & Omit<SendOptions, "ttl"> & Abortable;
export type StoredMsg = Received & Pick<nats.StoredMsg, "seq" | "time" | "timestamp" | "header">;

type Replace<T, Members> = Omit<T, keyof Members> & Members;

export type Stream = Replace<
  nats.Stream,
  {
    getConsumer(...args: Parameters<nats.Stream["getConsumer"]>): Promise<Consumer>;
    getPushConsumer(...args: Parameters<nats.Stream["getPushConsumer"]>): Promise<PushConsumer>;
    getMessage(query: nats.MsgRequest): Promise<StoredMsg | null>;
    best(): Promise<Stream>;
  }
>;

/** A JetStream client for messages of any size. */
export type JetStream = Replace<
  nats.JetStreamClient,
  {
    publish(subject: string, payload?: Payload, options?: JetStreamPublishOptions): Promise<nats.PubAck>;
    streams: { get(name: string): Promise<Stream> };
    consumers: {
      get(...args: Parameters<nats.Consumers["get"]>): Promise<Consumer>;
      getConsumerFromInfo(info: nats.ConsumerInfo): Consumer;
      getPushConsumer(...args: Parameters<nats.Consumers["getPushConsumer"]>): Promise<PushConsumer>;
      getBoundPushConsumer(options: nats.BoundPushConsumerOptions): Promise<PushConsumer>;
    };
  }
>;

const MESSAGE_EXCEEDS_MAXIMUM = 10054;

export function wrapJetStream(receiver: Receiver, js: nats.JetStreamClient): JetStream {
  const order = new Sequence();
  const { consumers } = js;
  const wrapped: Pick<JetStream, "publish" | "streams" | "consumers"> = {
    publish: (subject, payload, options) =>
      receiver.transport.link.track(publish(receiver, js, order, subject, encoded(payload), options)),
    streams: { get: async (name) => wrapStream(receiver, await js.streams.get(name)) },
    consumers: {
      get: async (...args) => wrapConsumer(receiver, await consumers.get(...args)),
      getConsumerFromInfo: (info) => wrapConsumer(receiver, consumers.getConsumerFromInfo(info)),
      getPushConsumer: async (...args) => wrapPushConsumer(receiver, await consumers.getPushConsumer(...args)),
      getBoundPushConsumer: async (options) =>
        wrapPushConsumer(receiver, await consumers.getBoundPushConsumer(options)),
    },
  };
  return overlay(js, wrapped);
}

function wrapStream(receiver: Receiver, stream: nats.Stream): Stream {
  const wrapped: Pick<Stream, "getConsumer" | "getPushConsumer" | "getMessage" | "best"> = {
    getConsumer: async (...args) => wrapConsumer(receiver, await stream.getConsumer(...args)),
    getPushConsumer: async (...args) => wrapPushConsumer(receiver, await stream.getPushConsumer(...args)),
    best: async () => wrapStream(receiver, await stream.best()),
    async getMessage(query) {
      const raw = await stream.getMessage(query);
      if (!raw) return null;
      const { subject, data, header, seq, time, timestamp } = raw;
      const msg = new Received(receiver, { subject, data, headers: header });
      await msg.admit();
      return Object.assign(msg, { seq, time, timestamp, header: copyHeaders(header) });
    },
  };
  return overlay(stream, wrapped);
}

/** Returns the code of a stream's refusal. */
function apiCode(error: unknown): unknown {
  return error instanceof Error && "apiError" in error && "code" in error ? error.code : undefined;
}

async function publish(
  receiver: Receiver,
  js: nats.JetStreamClient,
  order: Sequence,
  subject: string,
  body: Exclude<Payload, string>,
  options?: JetStreamPublishOptions,
) {
  const { transport } = receiver;
  const settings: Settings = merge(receiver.settings, { ...options, ttl: undefined });
  const heldUntil = performance.now() + (settings.ttl ?? DEFAULT_TTL);

  const finish = async (packed: Packed): Promise<nats.PubAck> => {
    let ack: nats.PubAck;
    try {
      ack = await js.publish(subject, packed.data, { ...options, headers: packed.headers });
    } catch (error) {
      // The stream's own limit, or the headers that the options add, may be what the message is over.
      const overLimit =
        apiCode(error) === MESSAGE_EXCEEDS_MAXIMUM ||
        (error instanceof InvalidArgumentError && error.message.includes("max_payload"));
      if (overLimit && !packed.held && !settings.receiveOnly && packed.data.length > OFFLOADED_SIZE) {
        return finish(await offload(transport, "stream", subject, packed.data, settings));
      }
      // After any other error, or an earlier try, a stream may have the message. At the TTL a BlobServer looks for it.
      const refused = apiCode(error) !== undefined || noResponders(error) || error instanceof InvalidArgumentError;
      if (refused && (options?.retries ?? 1) <= 1) packed.abandon();
      throw error;
    }
    // A duplicate has a body of its own, unless it may be an earlier try of this very message.
    if (ack.duplicate && (options?.retries ?? 1) <= 1) packed.abandon();
    else if (packed.held && !ack.duplicate) await bind(packed.held, ack);
    return ack;
  };

  const bind = async (held: object, { stream, seq, domain = "" }: nats.PubAck) => {
    const late = performance.now() > heldUntil;
    await transport.store.server
      .call("bind", { ...held, stream, sequence: seq, domain }, AbortSignal.timeout(5000))
      .catch((cause: unknown) => {
        // If no BlobServer hears this, the hold finds the message by itself, unless it ran out first.
        if (!late && !hasCode(cause, "not_found", "invalid")) return;
        const code = cause instanceof OffloadError ? cause.code : "unavailable";
        throw new OffloadError(
          code,
          `message ${seq} is in the stream ${stream}, but its body could not be kept for it`,
          { cause },
        );
      });
  };

  if (order.idle && fits(transport.link, body, settings)) {
    return finish({ data: body, headers: settings.headers, abandon: () => undefined, detach: () => undefined });
  }
  // The next message waits until this one has been sent, and not for its acknowledgement.
  const start = async () => ({ ack: finish(await pack(transport, "stream", subject, body, settings)) });
  return (await (body instanceof Uint8Array ? order.add(start) : order.settled.then(start))).ack;
}
