package admincmd

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/objectstore"
)

func permissionsCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "permissions ROLE...",
		Short: "Print the NATS permissions that a role needs",
		Long: `Print the NATS permissions of a user with these roles, as JSON, which a
nats-server.conf takes as it is. It does not connect.

  sender    puts blobs and sends oversized messages
  receiver  reads blobs and acknowledges messages
  cache     a cache node
  agent     a log agent
  operator  the console and the other commands
  server    a BlobServer

A service that takes and gives oversized messages is both sender and receiver.`,
		Example:   `  blobbus permissions sender receiver --subject 'render.>'`,
		Args:      usage.Positional,
		ValidArgs: []string{"sender", "receiver", "cache", "agent", "operator", "server"},
	}
	buckets := cmd.Flags().Int("local-buckets", 3, "how many nodes the local tier is, or may be, spread over")
	subjects := cmd.Flags().StringArray("subject", nil, "also allow this `subject` of your own, both ways; may be repeated")
	cmd.RunE = func(_ *cobra.Command, roles []string) error {
		if *buckets < 1 || *buckets > 64 {
			return usage.Errorf("--local-buckets is %d: use 1 to 64", *buckets)
		}
		for i, subject := range *subjects {
			var err error
			if (*subjects)[i], err = usage.ParseSubject(subject, true); err != nil {
				return err
			}
		}
		// Making a client checks the names, and does not use the connection.
		blobs, err := objectstore.New(&nats.Conn{}, objectstore.WithNamespace(a.Namespace), objectstore.WithDomain(a.Domain))
		if err != nil {
			return usage.Error{Err: err}
		}
		g := newGrant(blobs.Bus().Namespace(), a.Domain, *buckets)
		g.publish(*subjects...)
		g.subscribe(append(*subjects, cmp.Or(a.Connection.InboxPrefix, "_INBOX")+".>")...)
		for _, role := range roles {
			if !g.add(role) {
				return usage.Errorf("%q is not a role: use %s", role, strings.Join(cmd.ValidArgs, ", "))
			}
		}
		out := json.NewEncoder(a.Stdout)
		out.SetEscapeHTML(false) // nats-server does not read \u003e as >.
		out.SetIndent("", "  ")
		return out.Encode(g)
	}
	return cmd
}

// A grant is a NATS user's permissions, in the form of the server's configuration.
type grant struct {
	Publish   []string `json:"publish"`
	Subscribe []string `json:"subscribe"`
	// A user may answer the requests that it gets, however late and often.
	Responses map[string]any `json:"allow_responses"`

	namespace, api string
	local, all     []string // buckets
}

func newGrant(namespace, domain string, buckets int) *grant {
	g := &grant{namespace: namespace, api: "$JS.API.", Responses: map[string]any{"max": -1, "expires": "1h"}}
	if domain != "" {
		g.api = "$JS." + domain + ".API."
	}
	for _, class := range []string{"artifacts", "messages", "memory"} {
		for i := range buckets {
			g.local = append(g.local, fmt.Sprintf("%s_%s_%d", namespace, class, i))
		}
	}
	g.all = append(slices.Clone(g.local), namespace+"_artifacts_ha", namespace+"_messages_ha")
	return g
}

func grantUnion(list, more []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(append(list, more...))))
}

func (g *grant) publish(subjects ...string)   { g.Publish = grantUnion(g.Publish, subjects) }
func (g *grant) subscribe(subjects ...string) { g.Subscribe = grantUnion(g.Subscribe, subjects) }

func grantEach(prefix string, names []string, suffix string) (subjects []string) {
	for _, name := range names {
		subjects = append(subjects, prefix+name+suffix)
	}
	return subjects
}

// calls allows calls both to any BlobServer and to a chosen one.
func (g *grant) calls(names ...string) {
	g.publish(grantEach(g.namespace+".call.", names, "")...)
	g.publish(grantEach(g.namespace+".call.", names, ".*")...)
	g.publish(g.namespace+".call.ping", g.namespace+".call.inbox.open")
}

func (g *grant) add(role string) (known bool) {
	ns := g.namespace
	switch role {
	case "sender":
		g.calls("layout", "begin", "commit", "abort", "unsend", "make_room", "hold", "renew", "release", "ack", "bind")
		g.publish(grantEach("$O.", g.local, ".C.*")...)
		g.publish(grantEach(g.api+"STREAM.MSG.GET.OBJ_", g.local, "")...) // To resume an upload.
	case "receiver":
		g.calls("locate", "report", "stat", "hold", "renew", "release", "ack")
		g.publish(g.api + "INFO") // To see that it is in the buckets' domain.
		g.publish(grantEach(g.api+"DIRECT.GET.OBJ_", g.all, "")...)
		g.publish(grantEach(g.api+"STREAM.MSG.GET.OBJ_", g.all, "")...)
	case "cache":
		g.add("receiver")
		g.calls("lease", "list")
		g.subscribe(ns+".event.>", ns+".cache.>")
	case "agent":
		g.add("sender")
		g.calls("status", "list", "stat")
		g.publish(ns+".logs.announce.*", ns+".logs.hello.*")
		g.subscribe(ns + ".logs.>")
	case "operator":
		g.add("sender")
		g.add("receiver")
		g.publish(ns+".call.>", ns+".logs.>", ns+".cache.>")
		g.subscribe(ns+".event.>", ns+".logs.announce.*")
	case "server":
		ledger := "$KV." + ns + "_ledger.>"
		streams := append(grantEach("OBJ_", g.all, ""), "KV_"+ns+"_ledger")
		for _, request := range []string{"DIRECT.GET.", "STREAM.CREATE.", "STREAM.UPDATE.", "STREAM.PURGE.", "STREAM.MSG.DELETE.", "STREAM.LEADER.STEPDOWN."} {
			g.publish(grantEach(g.api+request, streams, "")...)
		}
		// It reads other streams to see whether a message still holds its blob.
		g.publish(grantEach(g.api, []string{"INFO", "STREAM.NAMES", "STREAM.INFO.*", "STREAM.MSG.GET.*"}, "")...)
		g.publish(grantEach("$O.", g.all, ".>")...)
		if g.api != "$JS.API." {
			ledger = g.api + ledger
		}
		g.publish(ledger, ns+".call.>", ns+".event.>", ns+".ledger.>")
		g.subscribe(ns+".call.>", ns+".ledger.>")
	default:
		return false
	}
	return true
}
