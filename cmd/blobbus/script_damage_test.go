package main

import (
	"bytes"
	"os"
	"path/filepath"

	"github.com/rogpeppe/go-internal/testscript"
)

// damage BUCKET FILE flips one of FILE's bytes where a stopped server keeps
// them in BUCKET, under the folder "data".
func scriptDamage(ts *testscript.TestScript, _ bool, args []string) {
	needArgs(ts, args, 2, "damage BUCKET FILE")
	sample := []byte(ts.ReadFile(args[1]))[100:132]
	for _, path := range must(filepath.Glob(ts.MkAbs("data/jetstream/*/streams/OBJ_" + args[0] + "/msgs/*.blk"))) {
		block := must(os.ReadFile(path))
		if at := bytes.LastIndex(block, sample); at >= 0 {
			block[at] ^= 0xFF
			ts.Check(os.WriteFile(path, block, 0o600))
			return
		}
	}
	ts.Fatalf("%s is not in bucket %s", args[1], args[0])
}

// remove-ledger deletes the files of a stopped server's ledger.
func scriptRemoveLedger(ts *testscript.TestScript, _ bool, _ []string) {
	ts.Check(os.RemoveAll(must(filepath.Glob(ts.MkAbs("data/jetstream/*/streams/KV_blobbus_ledger")))[0]))
}
