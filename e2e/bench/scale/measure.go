package main

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"
)

// inTurns measures two sites alternately, so that the machine's moods weigh on
// both alike, and returns the medians.
func inTurns(rounds int, sites [2]*site, measure func(*site) (float64, error)) (medians [2]float64, err error) {
	var samples [2][]float64
	for round := range rounds {
		for turn := range sites {
			i := (round + turn) % len(sites)
			sample, err := measure(sites[i])
			if err != nil {
				return medians, err
			}
			samples[i] = append(samples[i], sample)
		}
	}
	return [2]float64{median(samples[0]), median(samples[1])}, nil
}

func median(samples []float64) float64 {
	slices.Sort(samples)
	return samples[len(samples)/2]
}

func millisSince(start time.Time) float64 { return time.Since(start).Seconds() * 1000 }

// liveHeap returns the MiB that this process still uses.
func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // Pools take two.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// payload returns the nth of many different incompressible blobs.
func payload(n, size int) []byte {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(n))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(data) // It never fails.
	return data
}
