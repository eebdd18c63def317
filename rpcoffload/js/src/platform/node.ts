// What Node.js does faster, or in less memory, than the web's interfaces.
import { createHash } from "node:crypto";
import { pipeline, Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import type * as web from "./web.js";

export const createSHA256: typeof web.createSHA256 = () => {
  const hash = createHash("sha256");
  return Promise.resolve({ update: (data) => hash.update(data), digest: () => hash.digest() });
};

export const gunzip: typeof web.gunzip = (pieces) =>
  // The reader of the last stream gets the error of either.
  pipeline(Readable.from(pieces, { objectMode: false }), createGunzip({ chunkSize: 1 << 16 }), () => undefined);
