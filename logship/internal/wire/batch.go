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

	Time      time.Time `json:"time,omitzero" msgpack:"at,omitempty"`
	Level     string    `json:"level,omitempty" msgpack:"l,omitempty"`
	Exception bool      `json:"exception,omitempty" msgpack:"x,omitempty"`
	Continues bool      `json:"continues,omitempty" msgpack:"k,omitempty"`
}

// UnixNano returns the line's time, or 0 if it has none.
func (l *Line) UnixNano() int64 {
	if l.Time.IsZero() {
		return 0
	}
	return l.Time.UnixNano()
}

// A Listing is a worker's files, and what it knows that it has left out.
type Listing struct {
	Files   []File
	Skipped []Skip
}

// A Skip names a file, a folder with a final slash, or nothing for the worker
// as a whole.
type Skip struct {
	Name      string `json:"name" msgpack:"name"`
	Reason    string `json:"reason" msgpack:"reason"`
	LastWords bool   `json:"lastWords,omitempty" msgpack:"-"`
}

// SkipOf returns the batch that says why a file was not read.
func SkipOf(file File, cause error) *Batch {
	return &Batch{File: file, Notice: Skipped, Reason: cause.Error()}
}

// A Notice tells what happened to a file between one batch and the next.
type Notice string

// The zero Notice means that nothing did.
const (
	Rotated   Notice = "rotated"   // the lines go on in a new file
	Truncated Notice = "truncated" // the file was emptied, and no copy was found
	Gap       Notice = "gap"       // lines are missing: overwritten, deleted, or in a damaged packed file
	Skipped   Notice = "skipped"   // a file or a worker was not read, or only in part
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
	Reason     string `msgpack:"reason,omitempty"`

	// At is the position of End. An agent of the first release sends none.
	At *Position `msgpack:"at,omitempty"`
	// NextNumber is the number of the line at End, if that is known.
	NextNumber int64 `msgpack:"next_number,omitempty"`
}

// StdoutName is the file name under which a Buffer is served.
const StdoutName = "stdout"
