package logship

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/logship/internal/logtest"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

func TestFollowKeepsUpWithAWriterThatRotates(t *testing.T) {
	s := newSite(t)
	w := s.start(Config{Name: "w"})
	log := logtest.NewRotator(t, w.dir)
	log.Write(10)
	v := s.watch("w", "app.log", WithTail(10))
	got := v.lines(10)

	var reading sync.WaitGroup
	reading.Go(func() {
		for len(got) < 2011 {
			batch, err, ok := v.next()
			if !assert.NoError(t, err) || !ok {
				return
			}
			got = append(got, textOf(batch.Lines)...)
		}
	})
	defer reading.Wait()
	for round := range 20 {
		log.Write(100)
		if round%3 == 0 {
			log.Copy()
			log.Truncate()
		} else {
			log.Rename()
			log.Reopen()
		}
		time.Sleep(time.Duration(round%4) * 12 * time.Millisecond) // Let some rotations fall between two looks.
	}
	log.Write(1)
	reading.Wait()
	require.Equal(t, log.Written, got)

	v.leave()
	w.awaitViewers(0)
}

func TestFollowGoesOnFromAPage(t *testing.T) {
	s := newSite(t)
	w := s.start(Config{Name: "w"})
	w.write("app.log", "one\ntw")
	page, err := s.Page(t.Context(), "w", "")
	require.NoError(t, err)
	require.Equal(t, []string{"one", "tw"}, textOf(page.Lines))
	w.write("app.log", "o\nthree\n")
	w.write("w.log", "now the main log\n")

	batch := s.watch("w", "", WithCursor(page.Cursor)).batch()
	require.Equal(t, []string{"two", "three"}, textOf(batch.Lines))
	require.Equal(t, page.Lines[1].Offset, batch.Lines[0].Offset)
	require.Equal(t, page.Generation, batch.Generation)
}

func TestFollowFiltersAtTheSource(t *testing.T) {
	s := newSite(t)
	w := s.start(Config{Name: "w"})
	w.write("app.log", "ERROR old\n")
	v := s.watch("w", "", WithFilter("ERROR"))
	require.Empty(t, v.batch().Lines)
	w.write("app.log", "INFO a\nERROR b\nINFO c\n")
	require.Equal(t, []string{"ERROR b"}, v.lines(1))
}

func TestFollowSurvivesRestartsOfTheWorkerAndOfNATS(t *testing.T) {
	s := newSite(t)
	w := s.start(Config{Name: "w"})
	log := logtest.NewRotator(t, w.dir)
	log.Write(2)
	v := s.watch("w", "app.log", WithTail(5))
	got := v.lines(2)

	require.NoError(t, w.Close())
	log.Write(2)
	log.Rename()
	log.Reopen()
	log.Write(2)
	resumed := s.watch("w", "app.log", WithCursor(v.cursor))
	for _, v := range []*viewer{v, resumed} {
		batch, err, _ := v.next()
		require.ErrorIs(t, err, ErrGone)
		require.Equal(t, "w", batch.Worker)
	}
	s.start(Config{Name: "w", Dirs: []string{w.dir}})
	got = append(got, v.lines(4)...)
	require.Equal(t, got[2:], resumed.lines(4))
	resumed.leave()

	s.StopNATS()
	log.Write(2)
	s.StartNATS()
	require.Equal(t, log.Written, append(got, v.lines(2)...))
	require.Equal(t, []Notice{Rotated}, v.notices)
}

func TestFollowOfStdoutTellsOfLostLinesAndEndsWithLastWords(t *testing.T) {
	s := newSite(t)
	stdout := NewBuffer(1024)
	w := s.start(Config{Name: "w", Stdout: stdout, LastWords: 1024})
	fmt.Fprintln(stdout, "hello")
	v := s.watch("w", "stdout", WithTail(1))
	require.Equal(t, []string{"hello"}, v.lines(1))

	fmt.Fprint(stdout, joined(numbered(1, 1000)))
	batch := v.batch()
	require.Equal(t, Gap, batch.Notice)
	require.Equal(t, numbered(1001-len(batch.Lines), 1000), textOf(batch.Lines))

	s.requireDownload(joined(textOf(batch.Lines)), "w", "stdout")

	fmt.Fprintln(stdout, "goodbye")
	require.NoError(t, w.Close())
	require.Equal(t, []string{"goodbye"}, v.lines(1))

	again := NewBuffer(0)
	fmt.Fprintln(again, "second run")
	s.start(Config{Name: "w", Stdout: again})
	require.Equal(t, []string{"second run"}, v.lines(1))
	require.Equal(t, []Notice{Gap, Rotated}, v.notices)
}

func TestFollowOfAllWorkersTakesInNewOnesAndResumes(t *testing.T) {
	s := newSite(t)
	a, b := s.start(Config{Name: "a"}), s.start(Config{Name: "b"})
	a.write("a.log", "old a\n")
	b.write("b.log", "old b\n")
	v := s.watch(AllWorkers, "")
	assert.ElementsMatch(t, []string{"a", "b"}, []string{v.batch().Worker, v.batch().Worker})

	a.write("a.log", "a 1\n")
	b.write("b.log", "b 1\n")
	c := s.start(Config{Name: "c"})
	c.write("c.log", "c 1\n")
	assert.ElementsMatch(t, []string{"a 1", "b 1", "c 1"}, v.lines(3))

	v.leave()
	for _, w := range []*worker{a, b, c} {
		w.awaitViewers(0)
		w.write(wire.NameOf(w.Address())+".log", wire.NameOf(w.Address())+" 2\n")
	}
	assert.ElementsMatch(t, []string{"a 2", "b 2", "c 2"}, s.watch(AllWorkers, "", WithCursor(v.cursor)).lines(3))
}
