package main

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"time"
)

// A row sets Blobbus beside one peer.
type row struct {
	work, peer   string
	ours, theirs result
}

func (r row) ratio() float64 { return float64(r.theirs.median()) / float64(r.ours.median()) }

func printHeader(w io.Writer) {
	fmt.Fprintln(w, "| Work | Against | Blobbus | Peer | Ratio | CPU, ours / peer | Peak MiB, ours / peer |")
	fmt.Fprintln(w, "|---|---|---|---|---|---|---|")
}

func millis(d time.Duration) string {
	ms := d.Seconds() * 1000
	if ms >= 100 {
		return fmt.Sprintf("%.0f", ms)
	}
	return fmt.Sprintf("%.3g", ms)
}

func (r result) String() string {
	if len(r.times) == 1 {
		return millis(r.median()) + " ms"
	}
	return fmt.Sprintf("%s ms ±%.0f%%", millis(r.median()), 100*r.spread())
}

func (r row) print(w io.Writer) {
	if r.theirs.failed != nil {
		fmt.Fprintf(w, "| %s | %s | %s | failed: %v | | %s ms | %d |\n", r.work, r.peer, r.ours, r.theirs.failed, millis(r.ours.cpu), r.ours.memory>>20)
		return
	}
	cpu, memory := millis(r.ours.cpu), fmt.Sprint(r.ours.memory>>20)
	if r.theirs.memory > 0 {
		cpu, memory = cpu+" / "+millis(r.theirs.cpu), fmt.Sprint(memory, " / ", r.theirs.memory>>20)
	}
	fmt.Fprintf(w, "| %s | %s | %s | %s | %.2f× | %s ms | %s |\n", r.work, r.peer, r.ours, r.theirs, r.ratio(), cpu, memory)
}

// chart draws each ratio as a bar from 1×, on a logarithmic axis.
func chart(rows []row) []byte {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.theirs.failed != nil })
	const width, labels, top, step = 1000, 500, 56, 22
	x := func(ratio float64) float64 { return labels + 10 + 47*(math.Log2(min(max(ratio, 0.25), 128))+2) }
	bottom := top + step*len(rows)
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#222">`+"\n", width, bottom+16)
	fmt.Fprintln(&svg, `<rect width="100%" height="100%" fill="#fff"/>`)
	fmt.Fprintln(&svg, `<text x="12" y="22" font-size="14" font-weight="bold">How many times faster Blobbus is than each peer</text>`)
	for _, tick := range []float64{0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128} {
		fmt.Fprintf(&svg, `<path d="M%.0f %d V%d" stroke="#ddd"/><text x="%.0f" y="%d" text-anchor="middle" fill="#666">%g×</text>`+"\n", x(tick), top-6, bottom, x(tick), top-10, tick)
	}
	for i, r := range rows {
		y, ratio, colour := top+step*i, r.ratio(), "#2f6fb5"
		if ratio < 1 {
			colour = "#c8702a"
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s <tspan fill="#777">vs %s</tspan></text>`, labels, y+12, html.EscapeString(r.work), html.EscapeString(r.peer))
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`, min(x(1), x(ratio)), y+1, math.Abs(x(ratio)-x(1)), colour)
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%.2f×</text>`+"\n", x(max(1, ratio))+6, y+12, ratio)
	}
	fmt.Fprintln(&svg, "</svg>")
	return svg.Bytes()
}
