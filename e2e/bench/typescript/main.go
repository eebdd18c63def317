// Command typescript measures the TypeScript client's requests beside a claim
// check on @nats-io/obj, and prints a Markdown table. Run it from the
// repository's root, after "npm ci" in rpcoffload/js.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/objectstore/server"
)

func main() {
	proc.Init()
	quick := flag.Bool("quick", false, "a small run, which shows only that the benchmark works")
	flag.Parse()
	rounds := "11"
	if *quick {
		rounds = "1"
	}
	if _, err := exec.LookPath("npm"); err != nil {
		fmt.Println("Skipped: Node.js and npm are not on PATH.")
		return
	}
	if err := run(rounds); err != nil {
		fmt.Fprintln(os.Stderr, "TypeScript benchmark:", err)
		os.Exit(1)
	}
}

func run(rounds string) error {
	for _, project := range []string{".", "test"} {
		if err := node("node_modules/typescript/bin/tsc", "--noCheck", "--project", project); err != nil {
			return err
		}
	}
	var site proc.Site
	defer site.Close()
	if err := site.StartNATS(1, embedded.Config{}); err != nil {
		return err
	}
	if err := site.Serve(server.Config{DisableHA: true}); err != nil {
		return err
	}
	return node("build/bench.js", "--server", site.URL, "--rounds", rounds)
}

func node(args ...string) error {
	cmd := exec.Command("node", args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "rpcoffload/js", os.Stdout, os.Stderr
	return cmd.Run()
}
