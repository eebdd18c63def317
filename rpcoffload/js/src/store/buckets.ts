import { type Msg, type MsgHdrs, MsgHdrsImpl } from "@nats-io/nats-core";
import { OffloadError } from "../errors.js";
import { FORGET, type Link } from "../link.js";
import type { Content } from "../wire/marks.js";

/** An upload in a bucket. */
export interface Copy {
  bucket: string;
  upload: string;
}

export interface StoredChunk extends Content {
  seq: number;
}

interface Answer {
  seq: number;
  message: { seq: number; hdrs?: string; data?: string };
  error?: { err_code: number; description: string };
}

const SILENCE = 2500;
const NO_MESSAGE = 10037;
const NO_STREAM = 10059;
const STORE_FAILED = 10077;
const OVER_LIMITS = [10002, 10023, 10028, 10047];

const subjectOf = (copy: Copy) => `$O.${copy.bucket}.C.${copy.upload}`;
const fromBase64 = (digits = "") => Uint8Array.from(atob(digits), (letter) => letter.charCodeAt(0));

/** The JetStream requests that move chunks to and from the buckets. */
export class Buckets {
  readonly #api: string;

  constructor(
    readonly link: Link,
    domain?: string,
  ) {
    this.#api = domain ? `$JS.${domain}.API` : "$JS.API";
  }

  /** Stores a chunk and returns its sequence. */
  async append(copy: Copy, data: Uint8Array, headers: MsgHdrs): Promise<number> {
    const answer = (await this.link.ask(subjectOf(copy), data, SILENCE, headers)).json<Answer>();
    if (answer.error) throw refusal(answer.error);
    return answer.seq;
  }

  /** Asks any replica for the next chunks from a sequence on. It may be behind, and give too few. */
  readBatch(copy: Copy, seq: number, batch: number): Promise<StoredChunk[]> {
    const subject = `${this.#api}.DIRECT.GET.OBJ_${copy.bucket}`;
    const request = JSON.stringify({ seq, next_by_subj: subjectOf(copy), batch, max_bytes: 1 << 25 });
    return this.link.watch(subject, SILENCE, async () => {
      const chunks: StoredChunk[] = [];
      const replies: AsyncIterable<Msg> = await this.link.nc.requestMany(subject, request, {
        strategy: "sentinel",
        maxWait: FORGET,
      });
      for await (const { data, headers } of replies) {
        if (!headers || headers.code !== 0) break;
        if (chunks.push({ data, headers, seq: Number(headers.last("Nats-Sequence")) }) === batch) break;
      }
      return chunks;
    });
  }

  /** Asks the leader for the next chunk from a sequence on. Only it can say that there is none. */
  async readOne(copy: Copy, seq: number): Promise<StoredChunk | undefined> {
    const request = JSON.stringify({ seq, next_by_subj: subjectOf(copy) });
    const { message, error } = (
      await this.link.ask(`${this.#api}.STREAM.MSG.GET.OBJ_${copy.bucket}`, request, SILENCE)
    ).json<Answer>();
    if (error?.err_code === NO_MESSAGE || error?.err_code === NO_STREAM) return undefined;
    if (error) throw refusal(error);
    return { seq: message.seq, data: fromBase64(message.data), headers: MsgHdrsImpl.decode(fromBase64(message.hdrs)) };
  }
}

function refusal({ err_code: code, description }: NonNullable<Answer["error"]>): OffloadError {
  return OVER_LIMITS.includes(code) || (code === STORE_FAILED && /maximum|no space/.test(description))
    ? new OffloadError("full", `JetStream has no room (${description}): delete blobs or raise its limits`)
    : new OffloadError("unavailable", `JetStream: ${description}`);
}
