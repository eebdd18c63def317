import {
  type Msg as NatsMsg,
  type RequestManyOptions as NatsManyOptions,
  type RequestOptions as NatsOptions,
  TimeoutError,
} from "@nats-io/nats-core";
import type { Payload } from "./bytes.js";
import { ignore, OffloadError } from "./errors.js";
import { Msg } from "./message.js";
import { type Abortable, DEFAULT_TTL, MAX_MILLIS, merge, type ReceiveOptions, type SendOptions } from "./options.js";
import { type Receiver, report } from "./receive.js";
import { encoded, pack, type Packed } from "./send.js";
import { abortable, childOf, type Sequence } from "./waiting.js";

export type RequestOptions = Partial<NatsOptions> & SendOptions & ReceiveOptions & Abortable;
export type RequestManyOptions = Partial<NatsManyOptions> & SendOptions & ReceiveOptions & Abortable;

/** The default of nats.js. */
const DEFAULT_TIMEOUT = 1000;

/** How long, and for how many requests that were given up, a late reply's body is still freed. */
const LINGER = 300_000;
const MAX_LINGERING = 1024;

/** Makes a client's requests, and frees both bodies however they end. */
export class Requester {
  #lingering = 0;

  constructor(
    private readonly receiver: Receiver,
    private readonly publishes: Sequence,
  ) {}

  async request(subject: string, payload: Payload | undefined, options: RequestOptions = {}): Promise<Msg> {
    const { transport } = this.receiver;
    const timeout = Math.min(Math.ceil(options.timeout || DEFAULT_TIMEOUT), MAX_MILLIS - LINGER);
    const settings = merge({ ttl: Math.max(DEFAULT_TTL, timeout), ...this.receiver.settings, receivers: 1 }, options);
    const receiver = { ...this.receiver, settings };
    const call = childOf(options.signal);
    const { signal } = call;
    const timer = setTimeout(() => call.abort(new TimeoutError()), timeout);
    let packed: Packed | undefined;
    let answer: Promise<NatsMsg> | undefined;
    let reply: Msg | undefined;
    try {
      if (!this.publishes.idle) await abortable(this.publishes.settled, signal);
      packed = await pack(transport, "request", subject, encoded(payload), { ...settings, signal });
      const linger = this.#lingering < MAX_LINGERING ? LINGER : 0;
      answer = transport.link.nc.request(subject, packed.data, {
        ...options,
        headers: packed.headers,
        timeout: timeout + linger,
      });
      reply = new Msg(receiver, await abortable(answer, signal));
      if (!reply.ready) await reply.admit(signal);
      return reply;
    } catch (error) {
      // A responder that has answered frees the request's body, unless it could not understand the reference.
      if (!reply || (error instanceof OffloadError && error.remote)) packed?.abandon();
      if (reply) reply.ack();
      else if (answer) this.#freeLateReply(answer);
      throw error;
    } finally {
      clearTimeout(timer);
      if (options.signal) call.abort();
      packed?.detach();
    }
  }

  async requestMany(
    subject: string,
    payload: Payload | undefined,
    options: RequestManyOptions = {},
  ): Promise<AsyncIterable<Msg>> {
    const { transport } = this.receiver;
    const ttl = Math.max(DEFAULT_TTL, Math.ceil(options.maxWait ?? 0));
    const settings = merge({ ttl, ...this.receiver.settings, receivers: 0 }, options);
    await abortable(this.publishes.settled, options.signal);
    const packed = await pack(transport, "request", subject, encoded(payload), settings);
    try {
      const replies = await transport.link.nc.requestMany(subject, packed.data, {
        ...options,
        headers: packed.headers,
      });
      packed.detach();
      return this.#replies({ ...this.receiver, settings }, replies[Symbol.asyncIterator](), packed, options.signal);
    } catch (error) {
      packed.abandon();
      throw error;
    }
  }

  async *#replies(
    receiver: Receiver,
    source: AsyncIterator<NatsMsg>,
    request: Packed,
    signal?: AbortSignal,
  ): AsyncGenerator<Msg> {
    let pending: Promise<IteratorResult<NatsMsg>> | undefined;
    try {
      for (let next; !(next = await abortable((pending = source.next()), signal)).done;) {
        pending = undefined;
        const reply = new Msg(receiver, next.value);
        try {
          await reply.admit(signal);
        } catch (error) {
          reply.ack();
          signal?.throwIfAborted();
          report(receiver, error, reply.subject);
          continue;
        }
        yield reply;
      }
    } finally {
      request.abandon();
      // The replies that nobody is going to read end with the request's maxWait.
      const discard = async () => {
        for (let next = await (pending ?? source.next()); !next.done; next = await source.next())
          new Msg(receiver, next.value).ack();
      };
      discard().catch(ignore);
    }
  }

  #freeLateReply(answer: Promise<NatsMsg>): void {
    this.#lingering++;
    void answer.then((raw) => new Msg(this.receiver, raw).ack(), ignore).finally(() => this.#lingering--);
  }
}
