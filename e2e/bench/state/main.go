// Command state measures cachenode/state beside plain Pebble, and the size of
// its checkpoints. It prints a Markdown table and checks every result.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime/pprof"

	"github.com/blobbus/blobbus/cachenode/state"
	"github.com/blobbus/blobbus/e2e/internal/proc"
)

func main() {
	proc.Init()
	quick := flag.Bool("quick", false, "a small run, which shows only that the benchmark works")
	only := flag.String("run", "", "measure only the rows that match this `regexp`")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	b := bench{size: size{memory: 16 << 20, keys: 200_000, steps: 150_000}}
	if *quick {
		b.size = size{memory: 1 << 20, keys: 8_000, steps: 4_000}
	}
	if err := b.run(*only, *profile); err != nil {
		fmt.Fprintln(os.Stderr, "state benchmark:", err)
		os.Exit(1)
	}
}

type bench struct {
	size size
	only *regexp.Regexp
}

// A variant is a row of the table: a choice of accelerations.
type variant struct {
	name   string
	config state.Config
}

// alone turns on the named acceleration and no other.
func alone(name string) variant {
	return variant{name: name + " alone", config: state.Config{
		DisablePrefixFilter: name != "prefix filter",
		DisableCache:        name != "cache",
		DisableMerge:        name != "merge",
		DisableJoinCache:    name != "join cache",
	}}
}

func (b *bench) run(only, profile string) (err error) {
	if b.only, err = regexp.Compile(only); err != nil {
		return err
	}
	if profile != "" {
		f, err := os.Create(profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	fmt.Println("| Work | Ours | Peer | Ratio |\n|---|--:|--:|--:|")
	for _, skewed := range []bool{true, false} {
		if err := b.speeds(skewed); err != nil {
			return err
		}
	}
	if !b.only.MatchString("checkpoint") {
		return nil
	}
	return checkpoints(b.size)
}

func (b *bench) speeds(skewed bool) error {
	keys := "uniform"
	if skewed {
		keys = "skewed"
	}
	all, none := variant{name: "all on"}, variant{name: "all off", config: alone("").config}
	filter, cache, merge := alone("prefix filter"), alone("cache"), alone("merge")
	in := func() input { return newInput(b.size, skewed) }
	for _, c := range []struct {
		name     string
		work     func() work
		variants []variant
	}{
		{"query", func() work { return queryWork(b.size, skewed, false) },
			[]variant{all, filter, cache, merge, alone("join cache"), none}},
		{"query (peer gets auctions by ID)", func() work { return queryWork(b.size, skewed, true) }, []variant{all}},
		{"value update", func() work { return valueWork(in()) }, []variant{all}},
		{"counter add", func() work { return sumWork(in(), false) }, []variant{all, merge}},
		{"counter add and read", func() work { return sumWork(in(), true) }, []variant{all, merge}},
		{"list append", func() work { return listWork(in()) }, []variant{all, merge}},
		{"map scan", func() work { return mapWork(in(), true) }, []variant{all}},
		{"map get", func() work { return mapWork(in(), false) }, []variant{all}},
	} {
		if err := b.rows(c.name+", "+keys, c.work, c.variants); err != nil {
			return fmt.Errorf("%s, %s: %w", c.name, keys, err)
		}
	}
	return nil
}

func (b *bench) rows(name string, work func() work, variants []variant) error {
	var chosen []variant
	var configs []state.Config
	for _, v := range variants {
		if v.name = name + ", " + v.name; b.only.MatchString(v.name) {
			chosen, configs = append(chosen, v), append(configs, v.config)
		}
	}
	if len(chosen) == 0 {
		return nil
	}
	rates, err := race(b.size, work(), configs...)
	if err != nil {
		return err
	}
	for i, v := range chosen {
		fmt.Printf("| %s | %.0fk/s | %.0fk/s | %.2f× |\n", v.name, rates[i+1]/1000, rates[0]/1000, rates[i+1]/rates[0])
	}
	return nil
}
