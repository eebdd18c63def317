import type { Msg as NatsMsg, MsgHdrs, PublishOptions, ReviverFn } from "@nats-io/nats-core";
import { type Payload, text } from "./bytes.js";
import { OffloadError } from "./errors.js";
import { type Abortable, merge, type SendOptions } from "./options.js";
import { type Receiver, RemoteBody, report, unpack } from "./receive.js";
import { encoded, fits, type Packed, send } from "./send.js";
import { handled, Sequence } from "./waiting.js";
import { type Content, copyHeaders, encodeFailure, SERVICE_ERROR, SERVICE_ERROR_CODE, unmarked } from "./wire/marks.js";

export type RespondOptions = PublishOptions & SendOptions & Abortable;

/** What every received message has: its subject, its headers and its body, as they were sent. */
export class Received {
  readonly subject: string;

  /** @internal */
  readonly receiver: Receiver;
  readonly #body: Uint8Array | RemoteBody | Error;
  readonly #content: Content;
  #headers: MsgHdrs | undefined;
  #data: Uint8Array | undefined;

  /** @internal */
  constructor(receiver: Receiver, raw: Content & { subject: string }) {
    this.receiver = receiver;
    this.subject = raw.subject;
    this.#content = raw;
    this.#body = unpack(receiver, raw);
    if (this.#body instanceof Uint8Array && !receiver.settings.streaming) this.#data = this.#body;
  }

  get headers(): MsgHdrs | undefined {
    return (this.#headers ??= unmarked(this.#content.headers));
  }

  /** The body. With the streaming option, call load() first. */
  get data(): Uint8Array {
    if (!this.#data)
      throw new OffloadError("invalid", "with the streaming option, call load() or stream() to get a message's body");
    return this.#data;
  }

  /** The bytes in the body, without reading it. The sender of a direct stream may not know them. */
  get size(): number | undefined {
    return this.#data?.length ?? (this.#body instanceof Uint8Array ? this.#body.length : this.remote?.size);
  }

  get offloaded(): boolean {
    return this.remote !== undefined;
  }

  string(): string {
    return text(this.data);
  }

  // eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- It is the signature in nats.js.
  json<T>(reviver?: ReviverFn): T {
    return JSON.parse(this.string(), reviver) as T;
  }

  /** Reads the whole body into data. Only a streaming receiver needs it. */
  async load({ signal }: Abortable = {}): Promise<Uint8Array> {
    if (this.#body instanceof Error) throw this.#body;
    return (this.#data ??= this.#body instanceof RemoteBody ? await this.#body.load(signal) : this.#body);
  }

  /** Reads the body in bounded memory. Damage is an error, never an early end. Read the stream to its end or cancel it. */
  stream({ signal }: Abortable = {}): ReadableStream<Uint8Array> {
    const body = this.#data ?? this.#body;
    if (body instanceof Error) throw body;
    if (body instanceof RemoteBody) return body.stream(signal);
    return new ReadableStream({
      start(controller) {
        controller.enqueue(body);
        controller.close();
      },
    });
  }

  /** @internal */
  get remote(): RemoteBody | undefined {
    return this.#body instanceof RemoteBody ? this.#body : undefined;
  }

  /** @internal Whether the message can be delivered without {@link admit}. */
  get ready(): boolean {
    return this.#body instanceof Uint8Array;
  }

  /** @internal Loads the body or, for a streaming receiver, checks what can be checked without it. */
  async admit(signal?: AbortSignal): Promise<void> {
    if (this.#body instanceof Error || !this.receiver.settings.streaming) {
      await this.load({ signal });
      return;
    }
    this.remote?.accept();
    await this.remote?.awaitUpload(signal);
  }
}

/** A message from a subscription, a service endpoint or a request. */
export class Msg extends Received {
  readonly #raw: NatsMsg;
  #replies: Sequence | undefined;
  #answered = false;

  /** @internal */
  constructor(receiver: Receiver, raw: NatsMsg) {
    super(receiver, raw);
    this.#raw = raw;
  }

  get reply(): string | undefined {
    return this.remote && this.remote.source === this.#raw.reply ? "" : this.#raw.reply;
  }

  get sid(): number {
    return this.#raw.sid;
  }

  /**
   * Sends a reply of any size, and resolves with false if the message has no reply subject. It need not
   * be awaited: replies keep their order, and a failure also goes to the requester and to onError.
   */
  respond(payload?: Payload, options?: RespondOptions): Promise<boolean> {
    const { reply } = this;
    if (!reply) return Promise.resolve(false);
    const { transport } = this.receiver;
    const settings = merge({ ...this.receiver.settings, receivers: 1 }, options);
    const body = encoded(payload);
    this.#answered = true;
    if (this.#replies?.idle !== false && fits(transport.link, body, settings))
      return Promise.resolve(this.#raw.respond(body, options));

    const publish = (packed: Packed) =>
      this.#raw.respond(packed.data, { ...options, headers: packed.headers, reply: options?.reply ?? packed.reply });
    const sent = (this.#replies ??= new Sequence()).add(() => send(transport, "reply", reply, body, settings, publish));
    return handled(
      transport.link.track(
        sent.then(
          () => true,
          (error: unknown) => {
            this.#tell(error);
            report(this.receiver, error, this.subject);
            throw error;
          },
        ),
      ),
    );
  }

  /** Replies with a service's error, as a message of @nats-io/services does. */
  respondError(code: number, description: string, payload?: Payload, options?: RespondOptions): Promise<boolean> {
    const headers = copyHeaders(options?.headers);
    headers.set(SERVICE_ERROR_CODE, String(code));
    headers.set(SERVICE_ERROR, description);
    return this.respond(payload, { ...options, headers });
  }

  /** Gives up on the message: a request that has no answer yet fails with this error, and the body is freed. */
  refuse(cause: unknown): void {
    if (!this.#answered) this.#tell(cause);
    this.#answered = true;
    this.ack();
  }

  /** Says that this receiver has finished with the body. Call it under manualAck, or to skip a streaming message in a loop. */
  ack(): void {
    void this.remote?.ack();
  }

  #tell(cause: unknown): void {
    // The reply subject of a consumer's message takes acknowledgements only.
    if (!this.reply || this.reply.startsWith("$JS.")) return;
    const { data, headers } = encodeFailure(cause);
    try {
      this.#raw.respond(data, { headers });
    } catch {
      // The connection has closed, so the requester times out.
    }
  }
}
