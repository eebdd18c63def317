// The one way out for a body, whatever the pattern.
import { ClosedConnectionError, InvalidSubjectError, type MsgHdrs } from "@nats-io/nats-core";
import { collect, type Payload, randomHex, Reader, utf8 } from "./bytes.js";
import type { DirectServer } from "./direct/serve.js";
import { ignore, OffloadError } from "./errors.js";
import type { Link } from "./link.js";
import { type Abortable, type ClientOptions, DEFAULT_TTL } from "./options.js";
import { put, type Store } from "./store/upload.js";
import { abortable } from "./waiting.js";
import {
  type Content,
  copyHeaders,
  headerSize,
  isPlain,
  isStub,
  oneLine,
  REF_HEADER,
  STUB,
  unmarked,
} from "./wire/marks.js";
import { formatReference, type Reference } from "./wire/reference.js";
import { seal, sealedHold, sealedSize, unsealedSize } from "./wire/seal.js";

/** The parts of a client that move bodies. */
export interface Transport {
  link: Link;
  store: Store;
  direct: DirectServer;
}

export type Pattern = "publish" | "request" | "reply" | "stream";
export type Settings = ClientOptions & Abortable & { headers?: MsgHdrs };

/** A message that is ready for the wire. Its sender must send it or abandon it. */
export interface Packed extends Content {
  /** Frees the body of a message that nobody is going to read. */
  abandon(): void;
  /** Stops using the caller's bytes. */
  detach(): void;
  /** The reply subject for a direct reply, at which NATS says if the requester has gone. */
  reply?: string;
  /** The hold on a stored body, as calls name it. */
  held?: { key: string; hold: string; secret: string | undefined };
}

/** Room for the stub and the longest reference that this package writes. */
export const OFFLOADED_SIZE = STUB.length + 400;

export const encoded = (body: Payload = new Uint8Array()) => (typeof body === "string" ? utf8(body) : body);

/** Returns how many bytes of body fit beside the headers. */
function room(link: Link, settings: Settings): number {
  const threshold = settings.receiveOnly ? Infinity : (settings.threshold ?? Infinity);
  return Math.max(0, Math.min(link.maxPayload, threshold) - headerSize(unmarked(settings.headers)));
}

/** Reports whether a message goes to nats.js just as it is. */
export function fits(link: Link, body: Payload, settings: Settings): body is Uint8Array {
  return (
    body instanceof Uint8Array &&
    body.length <= room(link, settings) &&
    isPlain({ data: body, headers: settings.headers })
  );
}

/** Readies a message for the wire, and offloads its body if that does not fit. */
export async function pack(
  transport: Transport,
  pattern: Pattern,
  subject: string,
  payload: Exclude<Payload, string>,
  settings: Settings,
): Promise<Packed> {
  const limit = room(transport.link, settings);
  let body = payload instanceof Uint8Array ? payload : new Reader(payload);
  const cancel = body instanceof Reader ? body.cancel.bind(body) : ignore;
  try {
    settings.signal?.throwIfAborted();
    if (body instanceof Reader) {
      const head = await abortable(body.take(limit + 1), settings.signal);
      if (head.length <= limit) body = head;
      else body.unread(head);
    }
    if (body instanceof Uint8Array && isStub(body)) {
      throw new OffloadError(
        "invalid",
        `the body for ${subject} is a stub: receive its message with this package before you send it on`,
      );
    }
    if (body instanceof Uint8Array && body.length <= limit)
      return { data: body, headers: unmarked(settings.headers), abandon: ignore, detach: ignore };
    return await offload(transport, pattern, subject, body, settings, cancel);
  } catch (error) {
    cancel();
    throw error;
  }
}

/** Puts a body where it waits for its receivers. A direct body calls cancel when it is freed. */
export async function offload(
  transport: Transport,
  pattern: Pattern,
  subject: string,
  body: Uint8Array | Reader,
  settings: Settings,
  cancel: () => void = ignore,
): Promise<Packed> {
  const { link } = transport;
  const headers = copyHeaders(settings.headers);
  checkSendable(link, subject, headers, settings);
  const size = body instanceof Uint8Array ? body.length : undefined;
  const key = settings.sealed ? randomHex(32) : undefined;
  if (key)
    body =
      body instanceof Uint8Array
        ? await collect(seal(new Reader(body), key), sealedSize(body.length))
        : new Reader(seal(body, key));

  let placed: Omit<Packed, "data"> & { ref: Reference };
  if (settings.direct && (pattern === "request" || pattern === "reply")) {
    const { receivers = 0, ttl = DEFAULT_TTL, signal } = settings;
    if (size === undefined && receivers !== 1)
      throw new OffloadError("invalid", "a direct body from a stream has one receiver: pass bytes, or turn direct off");
    const offer = await transport.direct.offer(body, { receivers, ttl, signal, isReply: pattern === "reply" }, cancel);
    const wrapped = key && size !== undefined ? sealedSize(size) : undefined;
    placed = {
      ref: { ...offer.ref, size, wrapped, seal: key },
      abandon: offer.free,
      detach: key ? ignore : offer.detach,
    };
    if (pattern === "reply") placed.reply = offer.ref.source;
  } else {
    placed = await storeBody(transport.store, pattern, subject, body, key, settings);
  }
  await abortable(link.online(), settings.signal).catch((error: unknown) => {
    placed.abandon();
    throw error;
  });
  headers.set(REF_HEADER, formatReference(link.namespace, placed.ref));
  return { ...placed, data: STUB, headers };
}

/** Finds, before a long upload, what would be refused after it. */
function checkSendable(link: Link, subject: string, headers: MsgHdrs, settings: Settings): void {
  if (link.nc.isClosed()) throw new ClosedConnectionError();
  if (!/^\S+$/.test(subject)) throw new InvalidSubjectError(subject);
  if (settings.receiveOnly) {
    throw new OffloadError(
      "too_large",
      `the message for ${subject} is over max_payload, and this client is receive-only: drop that option once every receiver has a library`,
    );
  }
  if (headerSize(headers) + OFFLOADED_SIZE > link.maxPayload) {
    throw new OffloadError(
      "too_large",
      `the headers for ${subject} take ${headerSize(headers)} of ${link.maxPayload} bytes, and only a body can be offloaded`,
    );
  }
}

async function storeBody(
  store: Store,
  pattern: Pattern,
  subject: string,
  body: Uint8Array | Reader,
  sealKey: string | undefined,
  settings: Settings,
) {
  const forStream = pattern === "stream";
  const secret = sealKey && randomHex(16);
  const name = secret ? await sealedHold(secret) : "delivery";
  const receivers = forStream ? 0 : settings.receivers;
  const { key, hint, size } = await put(
    store,
    body,
    {
      job: settings.job || "default",
      label: utf8(subject).length <= 256 ? oneLine(subject) : undefined,
      durable: forStream || Boolean(settings.durable),
      hold: {
        name,
        secret,
        receivers,
        ttl: (settings.ttl ?? DEFAULT_TTL) * 1e6,
        [forStream ? "subject" : "published"]: subject,
      },
    },
    settings.signal,
  );

  const acknowledgement = receivers ? (secret ? { secret } : { hold: name }) : {};
  const sizes = sealKey ? { size: unsealedSize(size), wrapped: size, seal: sealKey } : { size };
  const held = { key, hold: name, secret };
  return {
    ref: { key, hint, ...sizes, ...acknowledgement },
    held,
    abandon: () => void store.server.tell("release", held),
    detach: ignore,
  };
}

/** Packs a message and hands it to publish. */
export async function send(
  transport: Transport,
  pattern: Pattern,
  subject: string,
  body: Exclude<Payload, string>,
  settings: Settings,
  publish: (packed: Packed) => void,
): Promise<void> {
  const packed = await pack(transport, pattern, subject, body, settings);
  try {
    publish(packed);
  } catch (error) {
    packed.abandon();
    throw error;
  }
  packed.detach();
}
