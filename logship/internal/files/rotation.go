package files

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/blobbus/blobbus/logship/internal/wire"
)

// A log is a chain of generations, of which the last, the live one, has its
// name. A feed reads each to its end and then goes to the next:
//
//   - After a rename it still has the old file open. It stays there until a
//     later generation has bytes, since the writer may be slow to reopen.
//   - After a copy and a truncation, the bytes before its position are no longer
//     those it read. It finds them in the copy, and reads on from there.
//   - A viewer that is slow, or that resumes, may have missed whole generations.
//     They are told apart by their first bytes, which survive a copy and gzip.
type rotation struct {
	*feed
	dirs   *Folders
	placed bool     // the position has been found in the chain
	lost   bool     // the file was truncated under the feed
	passed [][]byte // the first bytes of generations that are not to be read
}

// maxGenerations bounds how far behind a feed can catch up from.
const maxGenerations = 64

// errMoving means that files are being rotated this very moment.
var errMoving = errors.New("the log is being rotated")

func (r *rotation) step(ctx context.Context) (*wire.Batch, error) {
	if !r.placed {
		if err := r.place(ctx); err != nil {
			return nil, err
		}
	}
	// Look for a successor before reading: what the read then finds is all
	// that the writer left here.
	var next *source
	if !r.isLive() {
		var err error
		if next, err = r.successor(ctx); err != nil {
			return nil, err
		}
		defer func() { next.close() }()
	}

	head := r.src.head
	if err := r.src.refresh(ctx); err != nil {
		return nil, err
	}
	batch, err := r.lines(next != nil || r.finished())
	if err != nil {
		return nil, err
	}
	// Check the old position after reading: the lines count only if the file
	// was not truncated before or meanwhile.
	at, whole := r.src.position(r.name, batch.End)
	if r.src.gzip == nil && !r.src.has(r.at) {
		r.pass(head)
		r.placed, r.lost = false, true
		return nil, errMoving
	}
	if !whole && r.src.gzip == nil {
		return nil, errMoving
	}
	if r.at.Offset == 0 && (batch.End > 0 || at.Time != r.at.Time || r.notice != "") {
		// Offset 0 is in every file, so a truncation would not have shown. The
		// file's time may be too coarse to tell of one, so look before anything is
		// sent: a cursor must not pass the copy.
		if moved, err := r.backToCopy(ctx); err != nil || moved {
			return nil, cmp.Or(err, errMoving)
		}
	}
	r.at = at
	if next != nil && batch.AtEnd && batch.End == batch.Start {
		r.pass(r.src.head)
		r.notice = cmp.Or(r.src.damage(), r.notice, wire.Rotated)
		r.moveTo(next)
		next = nil
		return nil, errMoving
	}
	batch.AtEnd = batch.AtEnd && next == nil
	return batch, nil
}

// place finds the feed's place in the chain, and rules out what lies before.
func (r *rotation) place(ctx context.Context) error {
	chain, err := r.chain(ctx)
	if err != nil {
		return err
	}
	defer r.closeOthers(chain)
	r.placed = true
	found := len(chain)
	if r.query.Resume != nil || r.lost {
		found = r.seek(chain)
	}
	for _, src := range chain[:found] {
		// A copy of the current generation is no earlier one.
		if src.Name != "" && !sameStart(src.head, r.src.head) {
			r.pass(src.head)
		}
	}
	return nil
}

// seek moves to the generation that has the position, or else to the oldest
// that was written after it, and returns its index.
func (r *rotation) seek(chain []*source) int {
	for i, src := range slices.Backward(chain) {
		if r.at.Offset > 0 && (src.Name == "" || src.ModTime.UnixMilli() >= r.at.Time) && src.has(r.at) {
			r.src.close()
			r.src = src
			return i
		}
	}
	if r.lost {
		r.notice = wire.Truncated
	} else if r.at.Offset > 0 {
		r.notice = wire.Gap
	}
	for i, src := range chain {
		if src.Name == "" || src.ModTime.UnixMilli() > r.at.Time && r.isUnread(src, chain) {
			r.moveTo(src)
			return i
		}
	}
	r.at, _ = r.src.position(r.name, 0)
	return len(chain)
}

// successor returns the generation after the current one, or nil if none has
// bytes yet.
func (r *rotation) successor(ctx context.Context) (next *source, err error) {
	chain, err := r.chain(ctx)
	for _, src := range chain {
		if next == nil && len(src.head) > 0 && !os.SameFile(src.info, r.src.info) && (src.Name == "" || r.isUnread(src, chain)) {
			next = src
		} else {
			src.close()
		}
	}
	return next, err
}

// backToCopy goes to a generation that came and went in the current file
// between two steps, if there is one.
func (r *rotation) backToCopy(ctx context.Context) (moved bool, err error) {
	chain, err := r.chain(ctx)
	defer r.closeOthers(chain)
	here := slices.IndexFunc(chain, func(src *source) bool { return os.SameFile(src.info, r.src.info) })
	if here >= 0 && !bytes.HasPrefix(chain[here].head, r.src.head) {
		return true, nil // It was truncated again just now: read it anew.
	}
	if here < 0 { // It may have been packed.
		here = slices.IndexFunc(chain, func(src *source) bool { return sameStart(src.head, r.src.head) })
	}
	for _, src := range chain[:max(here, 0)] {
		if r.isUnread(src, chain) {
			r.moveTo(src)
			return true, nil
		}
	}
	return false, err
}

// isUnread reports whether src is a whole generation that has yet to be sent,
// rather than a copy of one that was, or of the live one.
func (r *rotation) isUnread(src *source, chain []*source) bool {
	last := chain[len(chain)-1]
	return len(src.head) > 0 && !r.wasPassed(src) && !sameStart(src.head, r.src.head) &&
		(last.Name != "" || !sameStart(src.head, last.head))
}

func (r *rotation) moveTo(src *source) {
	r.src.close()
	r.src = src
	r.at, _ = src.position(r.name, 0)
}

func (r *rotation) closeOthers(chain []*source) {
	for _, src := range chain {
		if src != r.src {
			src.close()
		}
	}
}

func (r *rotation) pass(head []byte) {
	if len(head) > 0 && !slices.ContainsFunc(r.passed, func(known []byte) bool { return bytes.Equal(known, head) }) {
		r.passed = append(r.passed[max(len(r.passed)+1-2*maxGenerations, 0):], head)
	}
}

func (r *rotation) wasPassed(src *source) bool {
	return slices.ContainsFunc(r.passed, func(head []byte) bool { return sameStart(head, src.head) })
}

func sameStart(a, b []byte) bool {
	n := min(len(a), len(b))
	return n > 0 && bytes.Equal(a[:n], b[:n])
}

// isLive reports whether the name still means the file that is being read.
func (r *rotation) isLive() bool {
	root, name, err := r.dirs.locate(r.name)
	if err != nil {
		return false
	}
	defer root.Close()
	info, err := root.Stat(name)
	return err == nil && os.SameFile(info, r.src.info)
}

// chain opens the generations, oldest first. The live one, if it exists, is
// last and has no Name.
func (r *rotation) chain(ctx context.Context) (chain []*source, err error) {
	root, live, err := r.dirs.locate(r.name)
	if err != nil {
		return nil, nil // The folder may come back.
	}
	defer root.Close()
	before := generations(root, live)
	for _, g := range before {
		src, err := openRegular(ctx, root, g.name)
		if err != nil {
			continue // If it was renamed, the second look shows it.
		}
		if g.name == live {
			src.Name = ""
		}
		chain = append(chain, src)
	}
	if !slices.EqualFunc(before, generations(root, live), func(a, b generation) bool { return a.name == b.name && os.SameFile(a.info, b.info) }) {
		r.closeOthers(chain)
		return nil, errMoving
	}
	return chain, nil
}

type generation struct {
	name string
	info fs.FileInfo
}

func generations(root *os.Root, live string) (list []generation) {
	add := func(name string) {
		if info, err := root.Stat(name); regular(info, err) == nil {
			list = append(list, generation{name, info})
		}
	}
	for _, entry := range readDir(root, path.Dir(live)) {
		name := path.Join(path.Dir(live), entry.Name())
		if !isRotationOf(live, name) {
			continue
		}
		// While the plain file is there, its packed copy may be unfinished.
		if plain, packed := strings.CutSuffix(name, ".gz"); !packed || plain == live || regular(root.Stat(plain)) != nil {
			add(name)
		}
	}
	slices.SortFunc(list, func(a, b generation) int {
		return cmp.Or(a.info.ModTime().Compare(b.info.ModTime()), compareRotations(a.name, b.name, live))
	})
	list = list[max(len(list)-maxGenerations, 0):]
	add(live)
	return list
}

// compareRotations orders two rotations that the clock cannot tell apart: a
// higher count is older, and a later date newer.
func compareRotations(a, b, live string) int {
	a, b = strings.TrimSuffix(a, ".gz"), strings.TrimSuffix(b, ".gz")
	if len(a)-len(live) > len(".999") {
		return strings.Compare(a, b)
	}
	return cmp.Or(len(b)-len(a), strings.Compare(b, a))
}

var (
	rotationSuffix = regexp.MustCompile(`^([._-](\d[\dTZ:._-]*|old|bak))?$`)
	// "worker-1.log" is more likely another worker's log than a rotation of
	// "worker.log", so a hyphen must lead to a date.
	rotationInfix = regexp.MustCompile(`^(\.\d|[_-]\d{4})[\dTZ:._-]*$`)
)

// isRotationOf reports whether name is what the log live is called after a
// rotation, such as app.log.1, app.log-20260102.gz or app-2026-01-02.log.
func isRotationOf(live, name string) bool {
	plain := strings.TrimSuffix(name, ".gz")
	if suffix, ok := strings.CutPrefix(plain, live); ok {
		return name != live && rotationSuffix.MatchString(suffix)
	}
	ext := path.Ext(live)
	infix, hasStem := strings.CutPrefix(plain, strings.TrimSuffix(live, ext))
	infix, hasExt := strings.CutSuffix(infix, ext)
	return hasStem && hasExt && (rotationInfix.MatchString(infix) || plain != name && rotationSuffix.MatchString(infix))
}
