package metrics

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

func TestOperationsAreCountedByResult(t *testing.T) {
	m := New("test")
	m.Observe(server.Observation{Op: "commit", Bytes: 7})
	m.Observe(server.Observation{Op: "commit", Bytes: 100, Err: objectstore.ErrInvalid})
	families, err := m.registry.Gather()
	require.NoError(t, err)
	counters := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.Metric {
			name := family.GetName()
			for _, label := range metric.Label {
				name += " " + label.GetValue()
			}
			counters[name] = metric.GetCounter().GetValue()
		}
	}
	require.Subset(t, counters, map[string]float64{
		"blobbus_operations_total commit ok":      1,
		"blobbus_operations_total commit invalid": 1,
		"blobbus_operation_bytes_total commit":    7,
	})
}
