package logship

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// Config sets up an [Agent]. Only Name is required.
type Config struct {
	// Name is what viewers call the worker: up to 128 bytes of text with no "/",
	// "~" or control character.
	Name string
	// Dirs are the folders to serve, with their subfolders. Only regular files
	// inside them can be read. If there are several, a file's name starts with
	// its folder's base name.
	Dirs []string
	// Stdout, if set, is served as the file "stdout".
	Stdout *Buffer
	// MainLog is the file that an empty file name stands for. By default it is
	// Name+".log", a Flink TaskManager's log, the newest *.log, Stdout, or the
	// newest file, in that order.
	MainLog string
	// LastWords is how many bytes of the newest logs' tails to keep in the
	// store, up to 16 MiB. They are saved each second that they change, and at
	// Close. Zero keeps none.
	LastWords int
	// Retention is how long the worker stays listed, and its last words can be
	// read, after it has gone. The default is the BlobServer's retention, but at
	// least a minute.
	Retention time.Duration
	// Heartbeat is how often the agent announces itself: every 5 s by default,
	// and at least three times in a Retention.
	Heartbeat time.Duration
	// MaxUploads bounds the uploads that run at once, 4 by default. Others wait.
	MaxUploads int
	// MaxViewers bounds the requests that are open at once, follows included,
	// 128 by default. Others get [ErrBusy].
	MaxViewers int
	// Logger is silent if nil.
	Logger *slog.Logger
}

const (
	maxLastWords = 16 << 20

	// maxReads bounds the sessions that hold lines in memory at one time.
	maxReads = 4

	// closeTimeout bounds what Close waits for the store.
	closeTimeout = 3 * time.Second
)

func (c Config) withDefaults() (Config, error) {
	if err := checkName(c.Name); err != nil {
		return c, err
	}
	if c.LastWords < 0 || c.LastWords > maxLastWords {
		return c, invalidf("last words of %d bytes are not possible: keep 0 to 16 MiB", c.LastWords)
	}
	if min(c.Retention, c.Heartbeat) < 0 || min(c.MaxUploads, c.MaxViewers) < 0 {
		return c, invalidf("Retention, Heartbeat, MaxUploads and MaxViewers cannot be negative: leave them zero for the defaults")
	}
	c.Heartbeat = cmp.Or(c.Heartbeat, 5*time.Second)
	c.Heartbeat = max(min(c.Heartbeat, cmp.Or(c.Retention, minRetention)/3), time.Millisecond)
	c.MaxUploads = cmp.Or(c.MaxUploads, 4)
	c.MaxViewers = cmp.Or(c.MaxViewers, 128)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c, nil
}

// An Agent serves one worker's logs.
type Agent struct {
	cfg      Config
	bus      *bus.Bus
	self     identity
	logs     *folders
	uploads  *uploads
	presence *presence
	twins    twins
	reads    chan struct{} // an element for each session that is at work

	mu       sync.Mutex
	sessions map[string]*session

	subscriptions []*bus.Subscription
	ctx           context.Context
	cancel        context.CancelFunc
	running       sync.WaitGroup
	closing       sync.Once
}

// StartAgent serves logs until Close; ctx bounds the start alone. If no
// BlobServer answers yet, the agent logs that and keeps trying. Until one does,
// the worker is not listed and its files cannot be downloaded.
func StartAgent(ctx context.Context, blobs *objectstore.Client, cfg Config) (*Agent, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	logs, err := newFolders(cfg)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // It is only shown.
	a := &Agent{
		cfg:      cfg,
		bus:      blobs.Bus(),
		self:     identity{Name: cfg.Name, Instance: randomID(8), Host: host, PID: os.Getpid(), Started: time.Now()},
		logs:     logs,
		uploads:  newUploads(blobs, cfg),
		reads:    make(chan struct{}, maxReads),
		sessions: map[string]*session{},
	}
	a.presence = &presence{blobs: blobs, cfg: cfg, self: a.self, logs: logs}
	a.ctx, a.cancel = context.WithCancel(context.WithoutCancel(ctx))
	if err := a.subscribe(); err != nil {
		a.stop()
		return nil, err
	}
	a.presence.tend(ctx)
	if err := ctx.Err(); err != nil {
		a.stop()
		return nil, err
	}
	a.announce()
	a.running.Go(func() { a.uploads.run(a.ctx) })
	a.running.Go(func() { a.every(min(cfg.Heartbeat, lastWordsInterval), func() { a.presence.tend(a.ctx) }) })
	a.running.Go(func() { a.every(cfg.Heartbeat, a.announce) })
	return a, nil
}

// subscribe uses no queue group: a frozen worker would swallow half the asks
// that are meant for the one that replaced it.
func (a *Agent) subscribe() error {
	limit := 2 * a.cfg.MaxViewers // Those over MaxViewers need an answer too.
	for _, subscribe := range []func() (*bus.Subscription, error){
		func() (*bus.Subscription, error) {
			return bus.Handle(a.bus, helloSubject(a.bus, a.self.address()), "", 1,
				func(context.Context, struct{}) (identity, error) { return a.self, nil })
		},
		func() (*bus.Subscription, error) {
			return bus.Subscribe(a.bus, viewerSubject(a.bus, a.self.Name), a.onViewer, nil)
		},
		func() (*bus.Subscription, error) {
			return bus.Subscribe(a.bus, announceSubject(a.bus, a.self.Name), a.onAnnounce, a.announce)
		},
		func() (*bus.Subscription, error) {
			return bus.Handle(a.bus, askSubject(a.bus, a.self.address()), "", limit, a.answer)
		},
		func() (*bus.Subscription, error) {
			return bus.Handle(a.bus, askSubject(a.bus, a.self.Name), "", limit, a.answerByName)
		},
	} {
		sub, err := subscribe()
		if err != nil {
			return err
		}
		a.subscriptions = append(a.subscriptions, sub)
	}
	return nil
}

func (a *Agent) every(interval time.Duration, fn func()) {
	for sleep(a.ctx, interval) == nil {
		fn()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close ends every request, releases the uploads and waits for the agent's
// goroutines. It returns an error if the last words could not be saved.
func (a *Agent) Close() (err error) {
	a.closing.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		// Save first: a follower that finds the worker gone looks there for the
		// lines that it has not had yet.
		err = a.presence.close(ctx)
		a.stop()
		a.uploads.releaseAll(ctx)
		// Until NATS has heard that the subscriptions ended, viewers would wait
		// for an answer, and take the worker for silent rather than gone.
		if nc := a.bus.Conn(); nc.IsConnected() {
			_ = nc.FlushWithContext(ctx) // If it fails, they learn a little later.
		}
	})
	return err
}

func (a *Agent) stop() {
	for _, sub := range a.subscriptions {
		_ = sub.Close() // It never fails.
	}
	a.cancel()
	a.running.Wait()
}
