package main

import (
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
)

const progressInterval = 100 * time.Millisecond

// progress draws a transfer on stderr if that is a terminal. The total is -1
// when unknown. Call finish, which clears the bar, before printing a result.
func (a *app) progress(label string) (update func(done, total int64), finish func()) {
	if !isTerminal(a.stderr) {
		return func(int64, int64) {}, func() {}
	}
	var (
		mu       sync.Mutex
		bar      *progressbar.ProgressBar
		finished bool
	)
	update = func(done, total int64) {
		mu.Lock()
		defer mu.Unlock()
		if finished || total == 0 {
			return
		}
		if bar == nil {
			bar = progressbar.NewOptions64(total,
				progressbar.OptionSetWriter(a.stderr),
				progressbar.OptionSetDescription(printable(label)),
				progressbar.OptionShowBytes(true),
				progressbar.OptionUseIECUnits(true),
				progressbar.OptionShowCount(),
				progressbar.OptionSetWidth(20),
				progressbar.OptionSetSpinnerChangeInterval(0),
				progressbar.OptionThrottle(progressInterval),
				progressbar.OptionClearOnFinish(),
			)
			_ = bar.RenderBlank() // starts the clock, so that the first rate is a real one
		}
		_ = bar.Set64(done)
	}
	finish = func() {
		mu.Lock()
		defer mu.Unlock()
		if bar != nil && !finished {
			_ = bar.Clear()
		}
		finished = true
	}
	return update, finish
}
