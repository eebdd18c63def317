import type { Msg } from "@nats-io/nats-core";
import { hasCode, ignore, OffloadError } from "../errors.js";
import { explain, FORGET, type Link, noResponders } from "../link.js";
import { abortable, handled, sleep } from "../waiting.js";
import { ChunkCodec } from "../wire/chunk.js";
import { decodeFailure } from "../wire/marks.js";
import { type DirectReference, travellingSize } from "../wire/reference.js";
import { SILENCE } from "./serve.js";

const RENEW_EVERY = 1000;
const NO_RESPONDERS = 3000;

/** The receiving end of a direct body. It tells the sender that it is alive until it is closed. */
export class Puller {
  /** For each unanswered pull, the function that makes it be sent again. */
  readonly #unanswered = new Set<() => void>();
  readonly #renewer = setInterval(() => this.#renew(), RENEW_EVERY);
  readonly #expires: number;
  #reads = 0;
  #heard = performance.now();

  constructor(
    private readonly link: Link,
    private readonly ref: DirectReference,
    ttl: number,
  ) {
    this.#expires = performance.now() + ttl;
  }

  close(): void {
    clearInterval(this.#renewer);
    for (const again of this.#unanswered) again();
  }

  /** Yields the body's checked bytes. The caller aborts the signal when it stops reading. */
  async *read(signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const { chunk, window } = this.ref;
    const size = travellingSize(this.ref);
    const count = size === undefined ? Infinity : Math.ceil(size / chunk);
    const pulls: Promise<Uint8Array>[] = [];
    this.#heard = performance.now();
    this.#reads++;
    try {
      for (let position = 0; position < count; position++) {
        while (pulls.length < window && position + pulls.length < count)
          pulls.push(handled(this.#pull(position + pulls.length, signal)));
        const data = await abortable(pulls.shift() as Promise<Uint8Array>, signal);
        if (size !== undefined && data.length !== Math.min(chunk, size - position * chunk)) {
          throw new OffloadError("corrupt", `chunk ${position} does not match the body's size`);
        }
        this.link.moved();
        yield data;
        if (data.length < chunk) return;
      }
    } finally {
      this.#reads--;
    }
  }

  async #pull(position: number, signal: AbortSignal): Promise<Uint8Array> {
    const { source, chunk } = this.ref;
    const codec = await ChunkCodec.load();
    let damaged = 0;
    let goneSince: number | undefined;
    for (;;) {
      let answer: Msg | undefined;
      try {
        answer = await this.link.inbound.spend(chunk, signal, () => this.#ask(position));
        goneSince = undefined;
      } catch (error) {
        if (!hasCode(error, "unavailable")) throw error;
        goneSince = noResponders(error) ? (goneSince ?? performance.now()) : undefined;
        await sleep(100);
      }
      if (answer) {
        this.#heard = performance.now();
        const failure = decodeFailure(answer, false);
        if (failure) throw failure;
        try {
          return codec.open(source.slice(source.lastIndexOf(".") + 1), position, answer, chunk);
        } catch (error) {
          if (!hasCode(error, "corrupt") || ++damaged > 3) throw error;
        }
      }
      const now = performance.now();
      const gone = goneSince !== undefined && now - goneSince > NO_RESPONDERS && !this.link.reconnectedWithin(SILENCE);
      if (gone || now - this.#heard > SILENCE)
        throw new OffloadError("unavailable", "the sender of the direct body has gone or does not answer");
    }
  }

  /** Sends one pull. It resolves with nothing if the pull should be sent again. */
  async #ask(position: number): Promise<Msg | undefined> {
    let again: () => void = ignore;
    try {
      return await new Promise((resolve, reject) => {
        this.#unanswered.add((again = () => resolve(undefined)));
        this.link.nc.request(this.ref.source, `pull ${position}`, { timeout: FORGET }).then(resolve, reject);
      });
    } catch (error) {
      throw explain(`${this.link.namespace}.direct.>`, error);
    } finally {
      this.#unanswered.delete(again);
    }
  }

  #renew(): void {
    const now = performance.now();
    if (this.link.nc.isClosed() || (this.#reads === 0 && now > this.#expires)) {
      this.close();
      return;
    }
    // The sender answers in order, so a pull that a later renewal overtakes was lost or is waiting.
    const earlier = [...this.#unanswered];
    const resend = () => earlier.forEach((again) => again());
    if (now - this.#heard > SILENCE) resend();
    this.link.nc.request(this.ref.source, "renew", { timeout: SILENCE }).then(
      () => {
        this.#heard = performance.now();
        resend();
      },
      (error: unknown) => {
        if (noResponders(error)) resend();
      },
    );
  }
}
