package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"time"
)

const (
	linePause = 400 * time.Millisecond
	backlog   = 5000 // lines written at once, so that there is something to scroll
)

// writeLog imitates a render service, in plain lines or in JSON, until ctx ends.
func writeLog(ctx context.Context, w io.Writer, asJSON bool) {
	at := time.Now().Add(-backlog * linePause)
	for frame := 1; ; frame++ {
		level, message := slog.LevelInfo, fmt.Sprintf("rendered frame %d in %d ms", frame, 80+rand.IntN(300))
		switch {
		case frame%97 == 0:
			level, message = slog.LevelError, fmt.Sprintf("frame %d failed: texture not found", frame)
		case frame%13 == 0:
			level, message = slog.LevelWarn, fmt.Sprintf("frame %d is late: %d frames are queued", frame, 20+rand.IntN(60))
		case frame%5 == 0:
			level, message = slog.LevelDebug, fmt.Sprintf("frame %d reuses the scene in the cache", frame)
		}
		if asJSON {
			record := slog.NewRecord(at, level, message, 0)
			record.Add("frame", frame, "job", "playground")
			_ = slog.NewJSONHandler(w, nil).Handle(ctx, record)
		} else {
			if level == slog.LevelError {
				message += "\n\t" + strings.ReplaceAll(strings.TrimSpace(string(debug.Stack())), "\n", "\n\t")
			}
			fmt.Fprintf(w, "%s %-5s render - %s\n", at.Format("2006-01-02 15:04:05.000"), level, message)
		}

		at = at.Add(linePause)
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(at)):
		}
	}
}
