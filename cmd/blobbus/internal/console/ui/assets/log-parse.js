// Finds the time, level and fields of a log line, and which lines belong together.

/** @typedef {"error" | "warn" | "info" | "debug" | "other"} Level */
/** @typedef {[from: number, to: number]} Span */

/** @typedef {object} Parsed
 * @property {Level} [level]
 * @property {Span} [time] where the text has its time
 * @property {Span} [word] where the text names its level
 * @property {[name: string, value: string][]} [fields] of a JSON line, in order
 * @property {"start" | "part"} [trace] what it looks like in a stack trace */

/** The words for each level. */
export const levelWords = {
  error: "ERROR|ERR|EROR|FATAL|FTL|SEVERE|CRITICAL|CRIT|PANIC|ALERT|EMERG",
  warn: "WARNING|WARN|WRN",
  info: "INFO|INF|NOTICE",
  debug: "DEBUG|DBG|TRACE|TRC|FINEST|FINER|FINE",
};

const anyWord = Object.values(levelWords).join("|");
const upperLevel = new RegExp(`(?<=^|[\\s[(<|=:])(${anyWord})(?=$|[\\s\\])>|:+-])`);
const markedLevel = new RegExp(`(?<=\\b(?:level|lvl|severity)="?|\\[|\\t|^(?=\\w+:))(${anyWord})\\b`, "i");
const glogLevel = /^[IWEF](?=\d{4} \d\d:\d\d)/;
const leadingTime = /^(?:time="?|ts="?|\[\d+\] |\[)?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|\d\d\/\d\d\/\d\d |[A-Z][a-z]{2} [ \d]\d |[IWEF]\d{4} )?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?["\]]?/;
const traceStart = /^(?:panic: |fatal error: |Traceback \(most recent|Exception in thread |(?:[\w$]+\.)*[\w$]*(?:Exception|Error|Throwable)(?::|$))/;
const tracePart = /^(?:\s|$|Caused by: |goroutine \d+ |created by |\[signal |During handling of |The above exception |[\w./*()[\]-]+\(.*\)$)/;

/** The names that JSON loggers give to the fields shown first. */
export const fieldNames = {
  time: /^(?:@?timestamp|time|ts|@t|asctime)$/i,
  level: /^(?:level|lvl|severity|levelname|log\.level|@l)$/i,
  message: /^(?:msg|message|event|@m)$/i,
};

const wordPatterns = Object.entries(levelWords).map(([level, words]) => ({ level, pattern: new RegExp(`^(?:${words})\\b`, "i") }));

/** @param {string} word @returns {Level | undefined} */
function levelOf(word) {
  // pino and Bunyan number their levels.
  if (/^[1-6]0$/.test(word)) return /** @type {const} */ (["debug", "debug", "info", "warn", "error", "error"])[Number(word[0]) - 1];
  const name = word.length === 1 ? { I: "info", W: "warn", E: "error", F: "error" }[word] : undefined;
  return /** @type {Level | undefined} */ (name ?? wordPatterns.find((w) => w.pattern.test(word))?.level);
}

/** Splits a JSON object into fields. Values other than strings keep their
 * source text, because JSON.parse would round a 64-bit id.
 * @param {string} text */
function jsonFields(text) {
  if (text[0] !== "{" || text.length > 65536) return undefined;
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  /** @type {[string, string][]} */
  const fields = [];
  let depth = 0, name = "", previous = "", from = 0;
  for (const { 0: token, index } of text.matchAll(/"(?:[^"\\]|\\.)*"|[{}[\],:]/g)) {
    if (depth === 1 && token === ":") {
      name = JSON.parse(previous);
      from = index + 1;
    } else if (depth === 1 && from && (token === "," || token === "}")) {
      const value = text.slice(from, index).trim();
      fields.push([name, value[0] === '"' ? JSON.parse(value) : value]);
    }
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    previous = token;
  }
  return fields.length ? fields : undefined;
}

/** @param {RegExpExecArray | null} match @returns {Span | undefined} */
const spanOf = (match) => (match ? [match.index, match.index + match[0].length] : undefined);

/** @param {string} text @returns {Parsed} */
export function parse(text) {
  const fields = jsonFields(text);
  if (fields) return { fields, level: levelOf(fields.find(([name]) => fieldNames.level.test(name))?.[1] ?? "") };

  const head = text.slice(0, 200);
  const time = spanOf(leadingTime.exec(head));
  if (!time && traceStart.test(head)) return { trace: "start" };
  if (!time && tracePart.test(head)) return { trace: "part" };
  // The earliest word wins, so that a message cannot change its line's level.
  const [match] = [glogLevel, markedLevel, upperLevel]
    .flatMap((pattern) => { const m = pattern.exec(head.slice(0, time ? 120 : 60)); return m ? [m] : []; })
    .sort((a, b) => a.index - b.index);
  return { time, word: spanOf(match ?? null), level: match && levelOf(match[0]) };
}

/** Whether a line carries on the entry that head began.
 * @param {Parsed} line @param {Parsed} head */
export function continues(line, head) {
  if (line.time || line.level || line.fields) return false;
  // A crash that follows an ordinary entry is an error of its own.
  if (line.trace === "start") return head.level === "error" || head.level === "warn" || !!head.trace;
  return line.trace === "part" || !!head.time;
}
