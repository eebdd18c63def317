package entry

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/blobbus/blobbus/logship/internal/text"
)

// A Level is how grave an entry is.
type Level uint8

// Other is the level of an entry that states none.
const (
	Other Level = iota
	Debug
	Info
	Warn
	Error
)

func levelOfWord(word []byte) Level {
	switch string(word) {
	case "INFO", "INF", "NOTICE", "INFORMATION":
		return Info
	case "DEBUG", "DBG", "DBUG", "DEBU", "TRACE", "TRC", "TRCE", "FINE", "FINER", "FINEST", "VERBOSE":
		return Debug
	case "WARN", "WARNING", "WRN":
		return Warn
	case "ERROR", "ERR", "EROR", "ERRO", "FATAL", "FATA", "FTL", "SEVERE", "CRITICAL", "CRIT", "PANIC", "DPANIC", "ALERT", "EMERG", "EMERGENCY":
		return Error
	}
	return Other
}

func levelInAnyCase(word []byte) Level {
	var upper [len("INFORMATION")]byte
	if len(word) > len(upper) {
		return Other
	}
	for i, c := range word {
		upper[i] = c &^ ('a' - 'A')
	}
	return levelOfWord(upper[:len(word)])
}

func glogLevel(letter byte) Level {
	switch letter {
	case 'D':
		return Debug
	case 'I':
		return Info
	case 'W':
		return Warn
	case 'E', 'F':
		return Error
	}
	return Other
}

func syslogLevel(priority int) Level {
	return [...]Level{Error, Error, Error, Error, Warn, Info, Info, Debug}[priority%8]
}

// levelOfField reads the value of a level field, which may be a number.
func levelOfField(value []byte) Level {
	if len(value) == 1 && !isDigit(value[0]) {
		return glogLevel(value[0])
	}
	if len(value) == 0 || !isDigit(value[0]) {
		return levelInAnyCase(value[:wordLength(value)])
	}
	switch n := number(value[:min(len(value), 6)]); {
	case n < 8: // GELF.
		return syslogLevel(n)
	case n < 100: // pino and Bunyan.
		return Debug + Level(min(max(n/10-2, 0), 3))
	default: // Monolog.
		return Debug + Level(min(n/100-1, 3))
	}
}

func isLetter(c byte) bool { return (c|('a'-'A'))-'a' < 26 }

func wordLength(p []byte) (n int) {
	for n < len(p) && isLetter(p[n]) {
		n++
	}
	return n
}

// A head is what one line says of itself.
type head struct {
	time  int64 // 0 if it has none
	level Level
	// stamped marks a line that certainly begins an entry: it starts with a
	// timestamp, or has a field for the time or the level.
	stamped   bool
	json      bool
	exception bool  // a field holds a stack trace
	shape     shape // of a line that is not stamped
}

// headBytes is how much of a line of text is searched for its time and level.
const headBytes = 160

func (c *clock) parse(line []byte) head {
	p := line[:min(len(line), headBytes)]
	if len(p) > 0 && (p[0] == 0 || p[0] == "\ufeff"[0] || bytes.IndexByte(p, '\x1b') >= 0) {
		line = text.Clean(line)
		p = line[:min(len(line), headBytes)]
	}
	if at, n := c.read(p); n > 0 {
		h := head{time: at, stamped: true}
		if isDigit(p[1]) {
			h.level = glogLevel(p[0])
		}
		if h.level == Other {
			h.level = levelIn(p[n:])
		}
		return h
	}
	line = bytes.TrimRight(line, "\r\n")
	h := head{shape: shapeOf(line)}
	if h.shape != plain {
		return h
	}
	if line[0] == '{' {
		return c.parseJSON(line)
	}
	if key := bytes.IndexAny(p, "= "); key > 0 && p[key] == '=' {
		return c.parseLogfmt(line)
	}
	return c.parsePrefixed(p)
}

// levelIn finds the first word that names a level. In lower case such words are
// common, so they count only where punctuation marks them.
func levelIn(p []byte) Level {
	before := byte(' ')
	for i := 0; i < len(p); i++ {
		if !isLetter(p[i]) {
			before = p[i]
			continue
		}
		end := i + wordLength(p[i:])
		if !isDigit(before) && before != '_' && before != '/' && (end == len(p) || p[end] != '_') {
			level := levelOfWord(p[i:end])
			if level == Other && (before == '[' || before == '<' || before == '\t' || bytes.HasSuffix(p[:i], []byte("level=")) || i <= 2 && fits(p[end:], ":")) {
				level = levelInAnyCase(p[i:end])
			}
			if level != Other {
				return level
			}
		}
		i = end - 1
	}
	return Other
}

// parsePrefixed reads a line whose stamp, if it has one, follows a level, a
// syslog priority or words in brackets. A date elsewhere is part of a message.
func (c *clock) parsePrefixed(p []byte) (h head) {
	if end := bytes.IndexByte(p, '>'); fits(p, "<0") && end > 0 && end <= len("<191") {
		h.level, p = syslogLevel(number(p[:end])), p[end+1:]
	}
	rest, inBrackets := p, false
	for range 8 {
		for len(rest) > 0 && strings.IndexByte(" \t[](),:|-", rest[0]) >= 0 {
			inBrackets, rest = rest[0] == '[' || inBrackets && rest[0] != ']', rest[1:]
		}
		if at, n := c.read(rest); n > 0 {
			return head{time: at, level: cmp.Or(h.level, levelIn(rest[n:])), stamped: true}
		}
		word := rest
		if end := bytes.IndexAny(rest, " \t[](),:|\r\n"); end >= 0 {
			word = rest[:end]
		}
		rest = rest[len(word):]
		level := levelOfWord(word)
		if inBrackets || fits(rest, ":") {
			level = levelInAnyCase(word)
		}
		h.level = cmp.Or(h.level, level)
		if len(word) == 0 || level == Other && !inBrackets && len(word) > 1 && !isDigit(word[0]) {
			break
		}
	}
	if i := bytes.Index(p, []byte(" [")); i > 0 && fits(p[i+2:], "00/???/0000:") { // An access log.
		h.time, _ = c.read(p[i+2:])
		h.stamped = true
	}
	return h
}

// field notes a field of a structured line, if its name is one of the usual.
func (c *clock) field(h *head, name, value string) {
	switch value = strings.TrimSpace(value); name {
	case "time", "timestamp", "@timestamp", "ts", "t", "@t", "asctime", "datetime", "date", "timeMillis", "Timestamp", "Time", "TimeStamp", "time_unix_nano", "timeUnixNano":
		if h.time == 0 {
			h.time = c.readField([]byte(value))
		}
	case "level_name", "levelname", "severity_text", "severityText", "SeverityText": // These say more than a number beside them.
		h.level = cmp.Or(levelOfField([]byte(value)), h.level)
	case "level", "lvl", "severity", "log.level", "loglevel", "log_level", "logLevel", "LogLevel", "Level", "@l", "@level":
		h.level = cmp.Or(h.level, levelOfField([]byte(value)))
	case "stack", "stacktrace", "stack_trace", "stackTrace", "error.stack_trace", "exception.stacktrace", "exception", "Exception", "exc_info", "thrown", "@x":
		h.exception = h.exception || strings.ContainsAny(value, "\n{") || strings.Contains(value, `\n`) || isThrown([]byte(value))
	}
	h.stamped = h.time != 0 || h.level != Other
}

func (c *clock) parseJSON(line []byte) (h head) {
	gjson.ParseBytes(line).ForEach(func(key, value gjson.Result) bool {
		if value.IsObject() {
			switch key.Str {
			case "log":
				c.field(&h, "level", value.Get("level").Str)
			case "err", "error":
				c.field(&h, "stack", cmp.Or(value.Get("stack").Str, value.Get("stack_trace").Str))
			case "t": // MongoDB.
				c.field(&h, "time", value.Get("$date").Str)
			case "instant": // Log4j 2.
				h.time = max(value.Get("epochSecond").Int()*1e9+value.Get("nanoOfSecond").Int(), 0)
			}
		}
		if value.Type == gjson.String {
			c.field(&h, key.Str, value.Str)
		} else {
			c.field(&h, key.Str, value.Raw)
		}
		return true
	})
	h.json = h.stamped
	return h
}

func (c *clock) parseLogfmt(line []byte) (h head) {
	for rest := string(line); ; {
		name, after, ok := strings.Cut(rest, "=")
		if !ok {
			return h
		}
		value, _, _ := strings.Cut(after, " ")
		if quoted, err := strconv.QuotedPrefix(after); err == nil {
			value = quoted
		}
		c.field(&h, name[strings.LastIndexByte(name, ' ')+1:], strings.Trim(value, `"`))
		rest = after[len(value):]
	}
}
