import { ignore, OffloadError } from "./errors.js";

export const MiB = 1 << 20;

/** A body to send. A stream, an async iterable or a Blob is read in bounded memory. */
export type Payload = string | Uint8Array | Blob | ReadableStream<Uint8Array> | AsyncIterable<Uint8Array>;

const encoder = new TextEncoder();
const decoder = new TextDecoder();

export const utf8 = (text: string): Uint8Array => encoder.encode(text);
export const text = (data: Uint8Array): string => decoder.decode(data);
export const hex = (data: Uint8Array): string =>
  Array.from(data, (byte) => byte.toString(16).padStart(2, "0")).join("");
export const fromHex = (digits: string): Uint8Array =>
  Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
export const randomHex = (bytes: number): string => hex(crypto.getRandomValues(new Uint8Array(bytes)));

/** Joins pieces, without a second copy of them if their total size is known. */
export async function collect(pieces: AsyncIterable<Uint8Array>, size?: number): Promise<Uint8Array> {
  const kept: Uint8Array[] = [];
  let whole: Uint8Array | undefined;
  let length = 0;
  for await (const piece of pieces) {
    if (size === undefined) kept.push(piece);
    else (whole ??= new Uint8Array(size)).set(piece, length);
    length += piece.length;
  }
  if (whole) return whole;
  whole = new Uint8Array(length);
  length = 0;
  for (const piece of kept) {
    whole.set(piece, length);
    length += piece.length;
  }
  return whole;
}

/** Makes a stream that takes a piece only when its reader asks for one. */
export function toStream(pieces: AsyncIterator<Uint8Array>): ReadableStream<Uint8Array> {
  return new ReadableStream(
    {
      async pull(controller) {
        const next = await pieces.next();
        if (next.done) controller.close();
        else controller.enqueue(next.value);
      },
      cancel: () => void pieces.return?.().catch(ignore),
    },
    { highWaterMark: 0 },
  );
}

/** Cuts a body into pieces of the sizes that its caller asks for. */
export class Reader {
  readonly #source: AsyncIterator<unknown, unknown> | undefined;
  readonly #buffered: Uint8Array[] = [];

  constructor(body: Exclude<Payload, string>) {
    if (body instanceof Uint8Array) {
      this.#buffered.push(body);
    } else if (body instanceof Blob || body instanceof ReadableStream) {
      const reader = (body instanceof Blob ? body.stream() : body).getReader();
      this.#source = {
        next: () => reader.read(),
        return: () => reader.cancel().then(() => ({ done: true, value: undefined })),
      };
    } else if (Symbol.asyncIterator in Object(body)) {
      this.#source = body[Symbol.asyncIterator]();
    } else {
      throw new OffloadError(
        "invalid",
        "a body must be a string, a Uint8Array, a Blob, a ReadableStream or an async iterable",
      );
    }
  }

  /** Returns the next size bytes, or fewer at the end. A stream's bytes are copied, since it may reuse its buffer. */
  async take(size: number): Promise<Uint8Array> {
    if (!this.#source) return (await this.#next(size)) ?? new Uint8Array();
    const result = new Uint8Array(size);
    let length = 0;
    while (length < size) {
      const piece = await this.#next(size - length);
      if (!piece) break;
      result.set(piece, length);
      length += piece.length;
    }
    return result.subarray(0, length);
  }

  /** Puts pieces of a stream back, to be taken again. */
  unread(...pieces: Uint8Array[]): void {
    this.#buffered.unshift(...pieces);
  }

  /** Tells a stream that the rest is not wanted. */
  cancel(): void {
    this.#source?.return?.().catch(ignore);
  }

  async #next(limit: number): Promise<Uint8Array | undefined> {
    let piece: unknown = this.#buffered.shift();
    if (!piece) {
      const next = await this.#source?.next();
      if (!next || next.done) return undefined;
      piece = next.value;
    }
    if (!(piece instanceof Uint8Array)) {
      throw new OffloadError(
        "invalid",
        `a body's stream must give Uint8Array values, and this one gave a ${typeof piece}`,
      );
    }
    if (piece.length > limit) this.#buffered.unshift(piece.subarray(limit));
    return piece.subarray(0, limit);
  }
}
