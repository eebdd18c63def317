package wire

import "time"

// MaxBuckets bounds the steps from a histogram's first time to its last.
const MaxBuckets = 150

// Counts has a number of entries for each of Levels.
type Counts [len(Levels)]int64

// A Histogram counts entries by time and level. Its step grows as it comes to
// span more time. Every step divides the next, and buckets start at multiples of
// the step, so the histograms of different workers add up exactly.
type Histogram struct {
	Step int64 `msgpack:"step"` // in nanoseconds; 0 while it spans nothing
	// First and Last are the earliest and the latest time that it spans.
	First   int64             `msgpack:"first"`
	Last    int64             `msgpack:"last"`
	Buckets map[int64]*Counts `msgpack:"buckets"` // by their start
}

var steps = []time.Duration{
	time.Second, 5 * time.Second, 15 * time.Second, 30 * time.Second, time.Minute, 5 * time.Minute, 15 * time.Minute,
	30 * time.Minute, time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, 24 * time.Hour,
}

func nextStep(step int64) int64 {
	for _, next := range steps {
		if int64(next) > step {
			return int64(next)
		}
	}
	return 2 * step
}

// At returns the bucket of a positive time. It is valid until the next call.
func (h *Histogram) At(t int64) *Counts {
	if h.Step == 0 {
		*h = Histogram{Step: nextStep(0), First: t, Last: t, Buckets: map[int64]*Counts{}}
	}
	h.First, h.Last = min(h.First, t), max(h.Last, t)
	for h.Last/h.Step-h.First/h.Step >= MaxBuckets {
		finer := *h
		h.Step, h.Buckets = nextStep(h.Step), map[int64]*Counts{}
		h.Add(&finer)
	}
	start := t - t%h.Step
	if h.Buckets[start] == nil {
		h.Buckets[start] = &Counts{}
	}
	return h.Buckets[start]
}

// Add adds the counts of another histogram.
func (h *Histogram) Add(other *Histogram) {
	if other.First <= 0 || other.Last < other.First {
		return
	}
	// Spanning all that the other does makes the step at least as long as its own.
	h.At(other.First)
	h.At(other.Last)
	for start, counts := range other.Buckets {
		if counts != nil {
			sum := h.At(min(max(start, other.First), other.Last))
			for level, n := range counts {
				sum[level] += n
			}
		}
	}
}
