package files

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/blobbus/blobbus/logship/internal/wire"
)

func TestMainLog(t *testing.T) {
	for _, c := range []struct {
		configured, want string
		oldestFirst      []string
	}{
		{"", "b.log", []string{"a.log", "b.log", "c.txt"}},
		{"", "app.log", []string{"app.log", "app-2026-01-02.log", "app.log.1"}},
		{"", "w.log", []string{"w.log", "other.log"}},
		{"", "flink-taskexecutor-0.log", []string{"flink-taskexecutor-0.log", "flink-standalonesession-0.log"}},
		{"", "stdout", []string{"stdout", "notes.txt"}},
		{"x.txt", "x.txt", []string{"x.txt", "w.log"}},
		{"missing", "", []string{"w.log"}},
	} {
		var files []wire.File
		for i, name := range c.oldestFirst {
			files = append(files, wire.File{Name: name, ModTime: time.Unix(int64(i), 0)})
		}
		(&Folders{worker: "w", mainLog: c.configured}).markMain(files)
		assert.Equal(t, slices.Index(c.oldestFirst, c.want), slices.IndexFunc(files, func(f wire.File) bool { return f.Main }), c.oldestFirst)
	}
}
