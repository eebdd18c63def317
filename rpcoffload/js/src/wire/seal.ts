import { createSHA256 } from "#platform";
import { fromHex, hex, type Reader, utf8 } from "../bytes.js";
import { OffloadError } from "../errors.js";

const SEGMENT = 65_536;
const TAG = 16;

export const sealedSize = (size: number): number => size + TAG * (Math.floor(size / SEGMENT) + 1);
export const unsealedSize = (size: number): number => size - TAG * (Math.floor(size / (SEGMENT + TAG)) + 1);
export const seal = (body: Reader, key: string) => crypt("encrypt", body, key, SEGMENT);
export const unseal = (body: Reader, key: string) => crypt("decrypt", body, key, SEGMENT + TAG);

export async function sha256Hex(input: string): Promise<string> {
  const hash = await createSHA256();
  hash.update(utf8(input));
  return hex(hash.digest());
}

export const sealedHold = async (secret: string): Promise<string> => `sealed-${await sha256Hex(secret)}`;

async function* crypt(way: "encrypt" | "decrypt", body: Reader, keyDigits: string, segmentSize: number): AsyncGenerator<Uint8Array> {
  if (!("subtle" in (crypto as object))) throw new OffloadError("failed", "sealed bodies need Web Crypto: serve this page over HTTPS or from localhost");
  const key = await crypto.subtle.importKey("raw", fromHex(keyDigits) as BufferSource, "AES-GCM", false, [way]);
  for (let number = 0, last = false; !last; number++) {
    const segment = await body.take(segmentSize);
    last = segment.length < segmentSize;
    const iv = new DataView(new ArrayBuffer(12));
    iv.setUint32(7, number); // The largest body has 2^24 segments.
    iv.setUint8(11, Number(last));
    const result = await crypto.subtle[way]({ name: "AES-GCM", iv }, key, segment as BufferSource).catch((cause: unknown) => {
      throw way === "decrypt" ? new OffloadError("corrupt", `segment ${number} of the sealed body fails its check`) : cause;
    });
    yield new Uint8Array(result);
  }
}
