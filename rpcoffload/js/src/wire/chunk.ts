import { headers, type MsgHdrs } from "@nats-io/nats-core";
import { createCRC32, type IHasher } from "hash-wasm";
import { OffloadError } from "../errors.js";
import type { Content } from "./marks.js";
import { decodeMinLZ } from "./minlz.js";

export const CHUNK_HEADER = "Blobbus-Chunk";

const CASTAGNOLI = 0x82f63b78;
let loading: Promise<ChunkCodec> | undefined;

/** Writes and checks the chunks of stored and direct bodies. The id is the upload's or the source's. */
export class ChunkCodec {
  readonly #crc: IHasher;

  private constructor(crc: IHasher) {
    this.#crc = crc;
  }

  static load(): Promise<ChunkCodec> {
    return (loading ??= createCRC32(CASTAGNOLI).then((crc) => new ChunkCodec(crc)));
  }

  describe(id: string, position: number, data: Uint8Array): MsgHdrs {
    const h = headers();
    h.set(CHUNK_HEADER, this.#header(id, position, "plain", data));
    return h;
  }

  /** Returns a chunk's plain bytes, of which there may be at most limit. */
  open(id: string, position: number, { data, headers: h }: Content, limit: number): Uint8Array {
    const header = h?.get(CHUNK_HEADER) ?? "";
    const [version, , codec = ""] = header.split(" ");
    if (Number(version) > 1)
      throw new OffloadError("version", "the body's chunks are from a newer Blobbus: upgrade this package");
    if (header !== this.#header(id, position, codec, data))
      throw new OffloadError("corrupt", `chunk ${position} is missing or damaged`);
    if (codec === "minlz") return decodeMinLZ(data, limit);
    if (codec !== "plain")
      throw new OffloadError("version", "the body's chunks have a compression that this package cannot read");
    if (data.length > limit) throw new OffloadError("corrupt", `chunk ${position} is too long`);
    return data;
  }

  #header(id: string, position: number, codec: string, data: Uint8Array): string {
    const start = `1 ${position} ${codec} `;
    return start + this.#crc.init().update(`${id} ${start}`).update(data).digest("hex");
  }
}
