/** The protocol's error codes. A peer's own code may also arrive. */
export type ErrorCode =
  | "not_found"
  | "lost"
  | "corrupt"
  | "unavailable"
  | "bucket_down"
  | "no_server"
  | "full"
  | "overloaded"
  | "expired"
  | "damaged"
  | "denied"
  | "invalid"
  | "version"
  | "too_large"
  | "failed"
  | (string & {});

/** A failure to send or receive an offloaded body. */
export class OffloadError extends Error {
  override readonly name = "OffloadError";
  readonly code: ErrorCode;
  /** Whether the other end of a request reported the failure. */
  readonly remote: boolean;

  constructor(code: ErrorCode, message: string, options: ErrorOptions & { remote?: boolean } = {}) {
    super(message, options);
    this.code = code;
    this.remote = options.remote ?? false;
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is OffloadError {
  return error instanceof OffloadError && codes.includes(error.code);
}

export function toError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}

/** Handles the failure of a step that a TTL or the BlobServer's sweep covers for. */
export function ignore(): undefined {
  return undefined;
}
