import { createInbox, type Msg } from "@nats-io/nats-core";
import { MiB, randomHex, type Reader } from "../bytes.js";
import { ignore, OffloadError, toError } from "../errors.js";
import { explain, type Link } from "../link.js";
import { abortable, Budget } from "../waiting.js";
import { ChunkCodec } from "../wire/chunk.js";
import { encodeFailure } from "../wire/marks.js";
import type { DirectReference } from "../wire/reference.js";

/** How long either end of a direct body waits for a silent peer. */
export const SILENCE = 15_000;

const WINDOW = 4 * MiB;
const BEST_CHUNK = MiB / 2;
const MAX_SOURCES = 64;

/** One name under which a body is served. Forwarding a body makes another. */
interface Source {
  body: Body;
  receivers: number;
  acknowledged: Set<string>;
  expires: number;
  heard?: number;
}

const gone = () => new OffloadError("not_found", "the sender no longer has the body");

/** The bytes of a direct body: all of them, or one window of a stream. */
class Body {
  readonly ids = new Set<string>();
  readonly #chunks = new Map<number, Uint8Array>();
  /** The latest pull for each chunk that the stream has not given yet. */
  readonly #waiting = new Map<number, () => void>();
  #read = 0;
  #wanted = -1;
  #reading = false;
  #ended = false;
  #failure: Error | undefined;

  constructor(
    public bytes: Uint8Array | Reader,
    readonly chunk: number,
    readonly window: number,
    readonly ttl: number,
    readonly close: () => void,
  ) {}

  /** Returns a chunk. If it is not ready, retry is called when it is. */
  get(position: number, retry: () => void): Uint8Array | undefined {
    if (this.bytes instanceof Uint8Array)
      return this.bytes.subarray(position * this.chunk, (position + 1) * this.chunk);
    if (position >= this.#read + this.window && !this.#ended)
      throw new OffloadError("invalid", "the pull is beyond the window");
    this.#wanted = Math.max(this.#wanted, position);
    for (const old of this.#chunks.keys()) if (old <= position - this.window) this.#chunks.delete(old);
    if (position < this.#read) {
      const chunk = this.#chunks.get(position);
      if (!chunk) throw gone();
      return chunk;
    }
    if (this.#failure) throw this.#failure;
    if (this.#ended) return new Uint8Array();
    this.#waiting.set(position, retry);
    if (!this.#reading) void this.#fill(this.bytes);
    return undefined;
  }

  async #fill(stream: Reader): Promise<void> {
    this.#reading = true;
    while (this.#read <= this.#wanted && !this.#ended && this.ids.size > 0) {
      try {
        const chunk = await stream.take(this.chunk);
        this.#chunks.set(this.#read++, chunk);
        this.#ended = chunk.length < this.chunk;
      } catch (cause) {
        this.#failure = toError(cause);
        this.#ended = true;
      }
      for (const [position, retry] of this.#waiting) {
        if (position >= this.#read && !this.#ended) continue;
        this.#waiting.delete(position);
        retry();
      }
    }
    this.#reading = false;
  }
}

/** Keeps a client's direct bodies, and answers their receivers. */
export class DirectServer {
  readonly #sources = new Map<string, Source>();
  readonly #replies = new Budget(256 * MiB);
  readonly #prefix: string;
  #listening: Promise<void> | undefined;
  #sweeper: ReturnType<typeof setInterval> | undefined;

  constructor(
    private readonly link: Link,
    inboxPrefix?: string,
  ) {
    this.#prefix = `${link.namespace}.direct.${createInbox(inboxPrefix)}.`;
    void link.nc.closed().then(() => this.#sources.forEach((_, id) => this.#free(id)));
  }

  /** Serves a body until it is freed, and then calls done. A reply waits while others take up the memory for replies. */
  async offer(
    bytes: Uint8Array | Reader,
    terms: { receivers: number; ttl: number; isReply: boolean; signal?: AbortSignal },
    done: () => void,
  ) {
    await abortable((this.#listening ??= this.#listen()), terms.signal);
    const chunk = Math.max(1024, Math.min(BEST_CHUNK, this.link.maxPayload - 1024));
    const window = Math.min(64, Math.floor(WINDOW / chunk));
    const claim = terms.isReply
      ? this.#replies.claim(bytes instanceof Uint8Array ? bytes.length : WINDOW)
      : Promise.resolve(ignore);
    const release = await abortable(claim, terms.signal).catch((error: unknown) => {
      void claim.then((unused) => unused());
      throw error;
    });
    const end = this.link.begin();
    const body = new Body(bytes, chunk, window, terms.ttl, () => {
      release();
      end();
      done();
    });
    const id = this.#add(body, terms.receivers);
    return {
      ref: { source: this.#prefix + id, chunk, window } satisfies DirectReference,
      free: () => this.#free(id),
      /** Copies the caller's bytes if they are still needed, so that it may change them. */
      detach: () => {
        if (body.ids.size > 0 && body.bytes instanceof Uint8Array) body.bytes = new Uint8Array(body.bytes);
      },
    };
  }

  async #listen(): Promise<void> {
    try {
      const codec = await ChunkCodec.load();
      let refusal: Error | undefined;
      this.link.nc.subscribe(`${this.#prefix}*`, {
        callback: (error, request) => {
          if (error) refusal = error;
          else this.#serve(codec, request);
        },
      });
      await this.link.nc.flush().catch(ignore); // A refusal arrives before the pong.
      if (refusal) throw refusal;
    } catch (error) {
      this.#listening = undefined;
      throw explain(`${this.link.namespace}.direct.>`, error);
    }
  }

  #serve(codec: ChunkCodec, request: Msg): void {
    const id = request.subject.slice(this.#prefix.length);
    const source = this.#sources.get(id);
    try {
      if (request.headers?.code === 503) {
        this.#free(id); // NATS could not deliver a reply, because its requester has gone.
        return;
      }
      if (!source) throw gone();
      const [verb, argument = ""] = request.data.length <= 256 ? request.string().split(" ") : [];
      if (!request.reply && verb !== "ack") return;
      source.heard = performance.now();
      const number = /^\d{1,12}$/.test(argument) ? Number(argument) : undefined;
      if (verb === "pull" && number !== undefined) {
        const chunk = source.body.get(number, () => this.#serve(codec, request));
        if (!chunk) return;
        request.respond(chunk, { headers: codec.describe(id, number, chunk) });
        this.link.moved();
      } else if (verb === "renew") {
        request.respond();
      } else if (verb === "hold" && number !== undefined) {
        if (source.body.ids.size >= MAX_SOURCES)
          throw new OffloadError("full", `the body has been forwarded ${MAX_SOURCES} times`);
        request.respond(this.#prefix + this.#add(source.body, number));
      } else if (verb === "ack") {
        if (source.receivers > 0 && source.acknowledged.add(argument).size >= source.receivers) this.#free(id);
      } else {
        throw new OffloadError("invalid", "the sender of a direct body understands pull, renew, hold and ack");
      }
    } catch (error) {
      const { data, headers } = encodeFailure(error);
      if (!this.link.nc.isClosed() && !this.link.nc.isDraining()) request.respond(data, { headers });
    }
  }

  #add(body: Body, receivers: number): string {
    const id = randomHex(16);
    body.ids.add(id);
    this.#sources.set(id, { body, receivers, acknowledged: new Set(), expires: performance.now() + body.ttl });
    this.#sweeper ??= setInterval(() => this.#sweep(), 1000);
    return id;
  }

  #sweep(): void {
    const now = performance.now();
    for (const [id, { heard, receivers, expires }] of this.#sources) {
      const silent = heard === undefined || now - heard > SILENCE;
      const receiverDied = heard !== undefined && receivers === 1;
      if (silent && (receiverDied || now > expires)) this.#free(id);
    }
  }

  #free(id: string): void {
    const body = this.#sources.get(id)?.body;
    this.#sources.delete(id);
    if (body?.ids.delete(id) && body.ids.size === 0) body.close();
    if (this.#sources.size === 0) {
      clearInterval(this.#sweeper);
      this.#sweeper = undefined;
    }
  }
}
