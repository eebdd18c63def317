package console

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

const (
	// signOutJob has one small artifact for each cookie that was signed out.
	signOutJob = "blobbus.console"
	// recheckAfter is how long another console may still accept such a cookie.
	recheckAfter = 2 * time.Second
	// storeLimit bounds a question to the store, so that pages work without it.
	storeLimit = time.Second
)

// signOuts knows which cookies were signed out before they expired. It keeps
// them in the store as well, so that they stay signed out after a restart and
// on other consoles. It is safe to share.
type signOuts struct {
	blobs *objectstore.Client // nil to keep them in memory only

	mu sync.Mutex
	// sessions has only cookies with a good signature, until they expire.
	sessions map[string]*session
}

// A session is a cookie that this console has seen.
type session struct {
	cookie  string
	expiry  time.Time
	open    context.Context // ends at the sign-out
	end     context.CancelFunc
	checked time.Time // in the store; guarded by signOuts.mu
}

func (s *signOuts) session(cookie string, expiry time.Time) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[cookie] == nil {
		maps.DeleteFunc(s.sessions, func(_ string, old *session) bool { return old.expiry.Before(time.Now()) })
		open, end := context.WithCancel(context.Background())
		s.sessions[cookie] = &session{cookie: cookie, expiry: expiry, open: open, end: end}
	}
	return s.sessions[cookie]
}

// record is what the store keeps of a cookie, which cannot be used to sign in.
func (c *session) record() []byte {
	return fmt.Appendf(nil, "v1 %x\n", sha256.Sum256([]byte(c.cookie)))
}

// isOpen reports whether a session is not known to be signed out.
func (s *signOuts) isOpen(ctx context.Context, c *session) bool {
	s.mu.Lock()
	due := time.Since(c.checked) >= recheckAfter
	s.mu.Unlock()
	if due && c.open.Err() == nil && s.blobs != nil && s.blobs.Bus().Conn().IsConnected() {
		// Other requests rely on the answer, so a client that leaves must not cut it short.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeLimit)
		defer cancel()
		key, _ := objectstore.ParseKey(fmt.Sprintf("%s/artifact-%x", signOutJob, sha256.Sum256(c.record()))) // It is well formed.
		if _, err := s.blobs.Stat(ctx, key); err == nil {
			c.end()
		}
		s.mu.Lock()
		c.checked = time.Now()
		s.mu.Unlock()
	}
	return c.open.Err() == nil
}

// whileOpen returns a context that also ends when the session is signed out.
func (s *signOuts) whileOpen(ctx context.Context, c *session) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopWaiting := context.AfterFunc(c.open, cancel)
	stopChecking := bus.Heartbeat(ctx, recheckAfter/2, func(ctx context.Context) bool { return s.isOpen(ctx, c) })
	return ctx, func() {
		stopWaiting()
		cancel()
		stopChecking()
	}
}

// signOut ends a session here, and then for every console.
func (s *signOuts) signOut(ctx context.Context, c *session) error {
	c.end()
	if s.blobs == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerLimit)
	defer cancel()
	_, err := s.blobs.PutBytes(ctx, signOutJob, c.record(), objectstore.WithLabel("signed-out session"), objectstore.WithTTL(time.Until(c.expiry)+time.Minute))
	return err
}
