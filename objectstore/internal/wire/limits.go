package wire

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits, which docs/limits.md lists.
const (
	MaxJobName   = 200
	MaxName      = 256 // a hold, a label or a manifest
	MaxSubject   = 1024
	MaxHolds     = 1000
	MaxReceivers = 10000
	MaxManifest  = 32 << 10
	MaxLeases    = 256 // in one manifest
	MaxBlobSize  = 1 << 40
	MinChunk     = 1 << 10
	MaxChunk     = 1 << 20
	MaxInline    = 64 << 10 // a body that travels with its commit
	MaxIndex     = 256
)

// CheckName accepts text that is safe to store and to show.
func CheckName(what, name string, limit int) error {
	switch {
	case name == "":
		return Invalid("the %s is empty: give it a name", what)
	case len(name) > limit:
		return Invalid("the %s is %d bytes long: use at most %d", what, len(name), limit)
	case !utf8.ValidString(name):
		return Invalid("the %s %q is not UTF-8: convert it", what, name)
	case strings.ContainsFunc(name, unicode.IsControl):
		return Invalid("the %s %q has a control character: remove it", what, name)
	}
	return nil
}

// CheckJob accepts a job's name.
func CheckJob(job string) error { return CheckName("job name", job, MaxJobName) }

// CheckHold accepts a hold's name.
func CheckHold(name string) error {
	if name == RecoveredHold {
		return Invalid(`the hold %q is the operator's: release it with "blobbus recovered --release"`, name)
	}
	return CheckName("hold name", name, MaxName)
}

// CheckToken accepts a name that becomes one token of a JetStream API subject.
func CheckToken(what, name string) error {
	if strings.ContainsAny(name, ".*>") || strings.ContainsFunc(name, unicode.IsSpace) {
		return Invalid("the %s %.64q is not valid: leave out dots, spaces, * and >", what, name)
	}
	return CheckName(what, name, MaxName)
}
