import { MiB, randomHex } from "../bytes.js";
import { hasCode, ignore, OffloadError } from "../errors.js";
import { abortable, Backoff, handled } from "../waiting.js";
import { CHUNK_HEADER, ChunkCodec } from "../wire/chunk.js";
import type { Location, StoredReference } from "../wire/reference.js";
import type { Buckets, StoredChunk } from "./buckets.js";
import type { BlobServer } from "./calls.js";
import type { Store } from "./upload.js";

const BATCH = 2 * MiB;

/** Yields a stored body's checked bytes. When a copy fails, it goes on from the same offset in another. */
export async function* download(
  { server, buckets }: Store,
  ref: StoredReference,
  signal: AbortSignal,
): AsyncGenerator<Uint8Array> {
  const size = ref.wrapped ?? ref.size;
  const release = holdWhileReading(server, ref.key);
  try {
    let offset = 0;
    let backoff = new Backoff();
    for (let located = !ref.hint; ; located = true) {
      const locations = ref.hint && !located ? [ref.hint] : await locate(server, ref, signal);
      const start = offset;
      let passing: unknown;
      for (const location of locations) {
        try {
          for await (const piece of readCopy(buckets, location, size, offset, signal)) {
            offset += piece.length;
            yield piece;
          }
          return;
        } catch (error) {
          if (hasCode(error, "unavailable")) passing = error;
          else if (!hasCode(error, "corrupt")) throw error;
        }
      }
      if (offset > start) {
        backoff = new Backoff();
      } else if (passing) {
        await backoff.again(passing, signal);
      } else if (located) {
        await locate(server, ref, signal); // The body may have been deleted, and not damaged.
        throw new OffloadError("lost", `every copy of ${ref.key} is damaged at byte ${offset}`);
      }
    }
  } finally {
    release();
  }
}

/** Returns a body's copies, once its upload has been committed. */
export async function locate(server: BlobServer, ref: StoredReference, signal?: AbortSignal): Promise<Location[]> {
  const { key, uploading } = ref;
  const size = ref.wrapped ?? ref.size;
  const found = await server.call<{ size?: number; locations?: Location[] | null }>(
    "locate",
    { key, fresh: true, uploading },
    signal,
  );
  if ((found.size ?? 0) !== size)
    throw new OffloadError("invalid", `${key} has ${found.size ?? 0} bytes, and its reference says ${size}`);
  return found.locations ?? [];
}

async function* readCopy(
  buckets: Buckets,
  at: Location,
  size: number,
  offset: number,
  signal: AbortSignal,
): AsyncGenerator<Uint8Array> {
  const { link } = buckets;
  const codec = await ChunkCodec.load();
  const count = Math.max(1, Math.ceil(size / at.chunk));
  let position = Math.floor(offset / at.chunk);
  // The wanted chunk cannot lie before this sequence. Earlier chunks that lie after it are skipped.
  let seq = at.first + position;

  const fetch = (from: number, left: number) => {
    const batch = Math.min(left, 256, Math.ceil(BATCH / at.chunk));
    const chunks = link.inbound.spend(batch * at.chunk, signal, () => buckets.readBatch(at, from, batch));
    return handled(chunks);
  };
  /** Returns the wanted chunk's bytes, or undefined for an earlier chunk. */
  const open = (chunk: StoredChunk | undefined): Uint8Array | undefined => {
    if (!chunk) throw new OffloadError("corrupt", `chunk ${position} is missing`);
    let data: Uint8Array | undefined;
    if (!(Number(chunk.headers?.get(CHUNK_HEADER).split(" ")[1]) < position)) {
      const length = Math.min(at.chunk, size - position * at.chunk);
      data = codec.open(at.upload, position, chunk, length);
      if (data.length !== length || (position === count - 1 && chunk.seq !== at.last)) {
        throw new OffloadError("corrupt", `chunk ${position} does not match the body's size`);
      }
      data = data.subarray(Math.max(0, offset - position++ * at.chunk));
    }
    seq = chunk.seq + 1;
    link.moved();
    return data;
  };

  for (let ahead: Promise<StoredChunk[]> | undefined; position < count;) {
    const batch = await abortable(ahead ?? fetch(seq, count - position), signal);
    const left = count - position - batch.length;
    const last = batch.at(-1);
    ahead = last && left > 0 ? fetch(last.seq + 1, left) : undefined;
    try {
      do {
        const data = open(batch.shift());
        if (data) yield data;
      } while (batch.length > 0);
    } catch (error) {
      if (!hasCode(error, "corrupt")) throw error;
      ahead = undefined;
      const data = open(await abortable(buckets.readOne(at, seq), signal));
      if (data) yield data;
    }
  }
}

/** Keeps a blob from being deleted under a read that takes more than a moment. */
function holdWhileReading(server: BlobServer, key: string): () => void {
  const name = `read-${randomHex(12)}`;
  let holding: Promise<unknown> | undefined;
  let ended = false;
  const renew = () => {
    holding = server
      .call("hold", { key, hold: { name, ttl: 30e9 } })
      .catch(ignore)
      .then(() => {
        if (!ended && !server.link.nc.isClosed()) timer = setTimeout(renew, 5000);
      });
  };
  let timer = setTimeout(renew, 100);
  return () => {
    ended = true;
    clearTimeout(timer);
    if (holding) void server.link.track(holding.then(() => server.tell("release", { key, hold: name })));
  };
}
