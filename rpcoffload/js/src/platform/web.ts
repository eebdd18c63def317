import * as wasm from "hash-wasm";
import { toStream } from "../bytes.js";

/** Starts a hash that takes its input in pieces, which Web Crypto cannot do. */
export async function createSHA256(): Promise<{ update(data: Uint8Array): unknown; digest(): Uint8Array }> {
  const hash = await wasm.createSHA256();
  return { update: (data) => hash.update(data), digest: () => hash.digest("binary") };
}

export const gunzip = async function* (pieces: AsyncIterable<Uint8Array>): AsyncIterable<Uint8Array> {
  const decompressor = new DecompressionStream("gzip") as ReadableWritablePair<Uint8Array, Uint8Array>;
  const reader = toStream(pieces[Symbol.asyncIterator]()).pipeThrough(decompressor).getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    reader.cancel().catch(() => undefined);
  }
};
