//go:build slow && linux

package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/cachenode"
	"github.com/blobbus/blobbus/objectstore"
)

func TestSlowAlertsAndDashboardWorkOnARealScrape(t *testing.T) {
	output(t, exec.Command("promtool", "check", "rules", chartFolder+"/files/alerts.yaml"))
	output(t, exec.Command("promtool", "test", "rules", deployFolder+"/testdata/alerts_test.yaml"))
	rules, err := os.ReadFile(chartFolder + "/files/alerts.yaml")
	require.NoError(t, err)
	dashboard, err := os.ReadFile(chartFolder + "/files/dashboard.json")
	require.NoError(t, err)

	nodes := newServeCluster(t, "--ha-quota", "1GB")
	for _, n := range nodes {
		n.start()
	}
	for _, n := range nodes {
		n.await("/readyz", http.StatusOK)
	}
	blobs := client(t, dialURL(t, nodes[0].nats))
	cache, err := cachenode.Open(blobs, cachenode.Config{Dir: t.TempDir(), Name: "w1"})
	require.NoError(t, err)
	defer cache.Close()
	info := requireRoundTrip(t, blobs, blobs, 1)
	require.ErrorIs(t, blobs.Renew(t.Context(), info.Key, "none", patience), objectstore.ErrNotFound)

	address := freeAddress(t)
	dir := writeFiles(t, map[string]string{"alerts.yaml": string(rules), "prometheus.yaml": fmt.Sprintf(`
global: {scrape_interval: 5s, evaluation_interval: 1s}
rule_files: [alerts.yaml]
scrape_configs: [{job_name: store, static_configs: [{targets: [%q, %q, %q]}]}]`, nodes[0].web, nodes[1].web, nodes[2].web)})
	background(t, "prometheus", "--config.file", dir+"/prometheus.yaml", "--storage.tsdb.path", dir+"/data", "--web.listen-address", address)
	query := func(c require.TestingT, expr string) []json.RawMessage {
		status, text := ask(c, http.DefaultClient, http.MethodGet, "http://"+address+"/api/v1/query?query="+url.QueryEscape(expr), "", "")
		require.Equal(c, http.StatusOK, status, "%s: %s", expr, text)
		var answer struct {
			Data struct{ Result []json.RawMessage }
		}
		require.NoError(c, json.Unmarshal([]byte(text), &answer))
		return answer.Data.Result
	}
	awaitData := func(expr string) {
		eventually(t, func(c *assert.CollectT) { require.NotEmpty(c, query(c, expr), expr) })
	}

	// A rule about a metric that does not exist would never fire.
	for _, metric := range regexp.MustCompile(`blobbus_\w+`).FindAllString(string(rules), -1) {
		awaitData(metric)
	}
	var board struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal(dashboard, &board))
	require.NotEmpty(t, board.Panels)
	variables := strings.NewReplacer("$namespace", ".*", "$job", "store", "$__rate_interval", "1m")
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			awaitData(variables.Replace(target.Expr))
		}
	}
	eventually(t, func(c *assert.CollectT) { require.Empty(c, query(c, "ALERTS")) })

	// The alerts become pending here. That they fire in time is promtool's part.
	kill := func(n *serveNode, alerts ...string) {
		n.stop(os.Kill)
		for _, name := range alerts {
			awaitData(fmt.Sprintf("ALERTS{alertname=%q}", name))
		}
	}
	kill(nodes[2], "BlobbusServerDown", "BlobbusBucketDegraded", "BlobbusWarnings")
	kill(nodes[1], "BlobbusStoreDown")
	kill(nodes[0], "BlobbusAbsent")
}
