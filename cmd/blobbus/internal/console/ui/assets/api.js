// Requests to the server. URLs are relative, so any base path works.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** An answer other than success. Status 0 means that none came. */
export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Joins segments, each escaped, and the parameters that have a value.
 * @param {string[]} segments @param {Query} [query] */
export function url(segments, query = {}) {
  const params = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== null && value !== "" && value !== false) params.set(name, String(value));
  }
  const search = params.toString();
  return segments.map(encodeURIComponent).join("/") + (search && `?${search}`);
}

/** The address of a page. @param {string[]} segments @param {Query} [query] */
export const link = (segments, query) => `#/${url(segments, query)}`;

let skew = 0;

/** The server's time, so that countdowns survive a wrong clock here. */
export const now = () => Date.now() + skew;

/** @param {string} path @param {RequestInit} [init] */
export async function request(path, init = {}) {
  const response = await fetch(path, init).catch((error) => {
    throw init.signal?.aborted ? error : new ApiError(0, "The server does not answer. Check that it is running and reachable.");
  });
  const difference = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  skew = Math.abs(difference) > 5000 ? difference : 0;
  if (response.ok) return response;
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("signedout"));
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, String(body?.errors?.[0] ?? `The server answered ${response.status} ${response.statusText}.`));
}

/** @template T @param {string} path @param {AbortSignal} [signal] @returns {Promise<T>} */
export async function getJSON(path, signal) {
  return (await request(path, { signal })).json();
}

/** Resolves after ms, or as soon as signal aborts.
 * @param {number} ms @param {AbortSignal} signal @returns {Promise<void>} */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", done);
  });
}

/** @typedef {{type: string, id: string, data: string}} ServerEvent */

/** A stream with no heartbeat for this long is taken for broken. */
const silenceLimit = 60_000;

/** Reads one stream of server-sent events, and resolves if it ends with an "end"
 * event. EventSource would hide why a request failed, and give up on a proxy's 502.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(events: ServerEvent[]) => void} receive gets the events that arrived together, and none on connecting
 * @param {string} [lastID] where to resume */
export async function stream(path, signal, receive, lastID) {
  const attempt = new AbortController();
  const watch = () => setTimeout(() => attempt.abort(), silenceLimit);
  let watchdog = watch();
  try {
    const response = await request(path, {
      signal: AbortSignal.any([signal, attempt.signal]),
      headers: { Accept: "text/event-stream", ...(lastID && { "Last-Event-ID": lastID }) },
    });
    receive([]);
    const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; ; ) {
      const part = await reader.read().catch(() => null);
      signal.throwIfAborted();
      if (!part || part.done) throw new ApiError(0, "The connection broke.");
      clearTimeout(watchdog);
      watchdog = watch();
      const blocks = (rest + part.value).split("\n\n");
      rest = blocks.pop() ?? "";
      const events = blocks.map(parseEvent).filter((e) => e.data);
      if (events.length) receive(events);
      if (events.some((e) => e.type === "end")) return;
    }
  } finally {
    clearTimeout(watchdog);
    attempt.abort();
  }
}

/** Reads a stream until it ends or signal aborts, resuming after each break.
 * It rejects only when the request itself is wrong.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(events: ServerEvent[]) => void} receive
 * @param {(error: unknown) => void} broke */
export async function subscribe(path, signal, receive, broke) {
  let lastID = "";
  for (let pause = 250; !signal.aborted; pause = Math.min(pause * 2, 8000)) {
    try {
      await stream(path, signal, (events) => {
        lastID = events.findLast((e) => e.id)?.id ?? lastID;
        if (events.length) pause = 250;
        receive(events);
      }, lastID);
      return;
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof ApiError && error.status === 400) throw error;
      broke(error);
    }
    await sleep(pause, signal);
  }
}

/** @param {string} block */
function parseEvent(block) {
  const event = { type: "message", data: "", id: "" };
  for (const line of block.split("\n")) {
    const [, field, value] = /^(\w+): ?(.*)$/s.exec(line) ?? [];
    if (field === "event") event.type = value;
    else if (field === "id") event.id = value;
    else if (field === "data") event.data += (event.data && "\n") + value;
  }
  return event;
}
