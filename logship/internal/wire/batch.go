package wire

import "time"

// Package logship documents the fields of these types, and converts to its own.

// A File is one log of a worker.
type File struct {
	Name      string    `json:"name" msgpack:"name"`
	Size      int64     `json:"size" msgpack:"size"`
	ModTime   time.Time `json:"modTime" msgpack:"mtime"`
	Start     int64     `json:"start,omitempty" msgpack:"start,omitempty"`
	Main      bool      `json:"main,omitempty" msgpack:"main,omitempty"`
	LastWords bool      `json:"lastWords,omitempty" msgpack:"last_words,omitempty"`
}

// A Line is one line of a log. One of more than 16 MiB comes as several.
type Line struct {
	Offset  int64    `json:"offset" msgpack:"o"`
	End     int64    `json:"end" msgpack:"e"`
	Number  int64    `json:"number,omitempty" msgpack:"n,omitempty"`
	Text    string   `json:"text" msgpack:"t"`
	Partial bool     `json:"partial,omitempty" msgpack:"p,omitempty"`
	Cut     bool     `json:"cut,omitempty" msgpack:"c,omitempty"`
	Match   bool     `json:"match,omitempty" msgpack:"m,omitempty"`
	Spans   [][2]int `json:"spans,omitempty" msgpack:"s,omitempty"`
}

// A Notice tells what happened to a file between one batch and the next.
type Notice string

// The zero Notice means that nothing did.
const (
	Rotated   Notice = "rotated"   // the lines go on in a new file
	Truncated Notice = "truncated" // the file was emptied, and no copy was found
	Gap       Notice = "gap"       // lines are missing: overwritten, deleted, or in a damaged gzip file
)

// A Batch is lines of one file, in the file's order. It may have none.
type Batch struct {
	Worker     string `msgpack:"-"`
	File       File   `msgpack:"file"`
	Lines      []Line `msgpack:"lines"`
	Start      int64  `msgpack:"start"`
	End        int64  `msgpack:"end"`
	AtStart    bool   `msgpack:"at_start"`
	AtEnd      bool   `msgpack:"at_end"`
	Generation string `msgpack:"generation"`
	Cursor     string `msgpack:"-"`
	Notice     Notice `msgpack:"notice,omitempty"`
}

// StdoutName is the file name under which a Buffer is served.
const StdoutName = "stdout"
