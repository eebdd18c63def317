package history

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// Archives are the artifacts of one job. Their hold is not that job's, so
// neither finishing the job nor a plain delete removes them.
const (
	archiveJob  = "blobbus.history"
	archiveHold = "archive"
)

// archiveVersion covers a blob's label and its bytes.
const archiveVersion = 1

// Type is what an archive describes.
type Type string

// The types of archive.
const (
	Job         Type = "job"
	Application Type = "application"
)

// plural is the first segment of the type's paths and the field of its overview.
func (t Type) plural() string { return string(t) + "s" }

// Archive describes a stored archive.
type Archive struct {
	Type Type   `json:"type"`
	ID   string `json:"id"`
	// Application is the id of the application that a job belongs to, if any.
	Application string `json:"application,omitempty"`
	// End is the end time in the archive's overview, or Created if it has none.
	End time.Time `json:"end"`

	Key     objectstore.Key `json:"key"`
	Size    int64           `json:"size"`
	Created time.Time       `json:"created"`
}

// subject is a job or an application. Of its archives, the newest is served.
type subject struct {
	typ Type
	id  string
}

func (s subject) String() string { return string(s.typ) + " " + s.id }

func (a Archive) subject() subject { return subject{a.Type, a.ID} }

// group is what an archive is kept and deleted with: its application, or itself.
func (a Archive) group() subject {
	if a.Application != "" {
		return subject{Application, a.Application}
	}
	return a.subject()
}

// same reports whether both are one upload, not merely equal bytes.
func (a Archive) same(b Archive) bool { return a.Key == b.Key && a.Created.Equal(b.Created) }

// newestFirst orders the archives of one job or application.
func newestFirst(a, b Archive) int {
	return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.Key.String(), b.Key.String()))
}

// label lets a listing tell archives apart without reading them.
func (a Archive) label() string {
	label := fmt.Sprintf("v=%d type=%s id=%s", archiveVersion, a.Type, a.ID)
	if !a.End.IsZero() {
		label += fmt.Sprintf(" end=%d", a.End.UnixMilli())
	}
	if a.Application != "" {
		label += " app=" + a.Application
	}
	return label
}

// describe is the inverse of label.
func describe(info objectstore.Info) (Archive, error) {
	fields := map[string]string{}
	for field := range strings.FieldsSeq(info.Label) {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	version, _ := strconv.Atoi(fields["v"])
	if version > archiveVersion {
		return Archive{}, bus.Errorf(bus.ErrVersion, "archive %s has format %d and this release reads up to %d: upgrade Blobbus", info.Key, version, archiveVersion)
	}
	a := Archive{
		Type: Type(fields["type"]), ID: fields["id"], Application: fields["app"],
		End: info.Created, Key: info.Key, Size: info.Size, Created: info.Created,
	}
	if version < 1 || (a.Type != Job && a.Type != Application) || checkID(a.ID) != nil {
		return Archive{}, invalid(`blob %s is no archive: store archives with "blobbus history import"`, info.Key)
	}
	if end, err := strconv.ParseInt(fields["end"], 10, 64); err == nil {
		a.End = time.UnixMilli(end).UTC()
	}
	return a, nil
}

func invalid(format string, args ...any) error {
	return bus.Errorf(bus.ErrInvalid, format, args...)
}
