package embedded

import (
	"fmt"
	"log/slog"
	"strings"
)

// logger passes nats-server's log to slog, and turns what would end the
// process into an error for Start.
type logger struct {
	log   *slog.Logger
	fatal chan error
	guard *diskGuard // may be nil
}

func (l *logger) Noticef(format string, v ...any) { l.log.Debug(fmt.Sprintf(format, v...)) }
func (l *logger) Warnf(format string, v ...any)   { l.log.Warn(fmt.Sprintf(format, v...)) }
func (l *logger) Debugf(string, ...any)           {}
func (l *logger) Tracef(string, ...any)           {}

// Errorf also tells the guard of a full disk, which nats-server reports in no
// other way.
func (l *logger) Errorf(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	if l.guard != nil && strings.Contains(text, errNoSpace.Error()) {
		l.guard.writeFailed.Store(true)
	}
	l.log.Error(text)
}

func (l *logger) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
		l.Errorf(format, v...)
	}
}
