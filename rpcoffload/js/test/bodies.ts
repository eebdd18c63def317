import { createCipheriv, createHash } from "node:crypto";

export const MiB = 1 << 20;

/** Yields bytes that do not repeat and are the same in every run, in pieces that fit no chunk. */
export async function* generate(size: number): AsyncGenerator<Uint8Array> {
  const cipher = createCipheriv("aes-128-ctr", Buffer.alloc(16), Buffer.alloc(16));
  const zeros = Buffer.alloc(100_003);
  for (let left = size; left > 0; left -= zeros.length)
    yield await Promise.resolve(cipher.update(zeros.subarray(0, left)));
}

export function bytes(size: number): Buffer {
  return createCipheriv("aes-128-ctr", Buffer.alloc(16), Buffer.alloc(16)).update(Buffer.alloc(size));
}

export async function digest(body: Uint8Array | AsyncIterable<Uint8Array>): Promise<string> {
  const hash = createHash("sha256");
  for await (const piece of body instanceof Uint8Array ? [body] : body) hash.update(piece);
  return hash.digest("hex");
}
