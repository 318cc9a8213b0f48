//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The logins in deploy/nats/accounts.conf.
const (
	agentPassword  = "agent-password"
	callerPassword = "ci-password"
)

// natsNode is a stock NATS server, run from the files in deploy/nats with loopback addresses.
type natsNode struct {
	*process
	shell         shell
	file, address string
	// monitor serves /healthz.
	monitor string
}

func newNode(t testing.TB, file, routeAddress string, env ...string) *natsNode {
	n := &natsNode{file: file, address: freeAddress(t), monitor: freeAddress(t)}
	n.shell = newShell(t).with(env...).with("MAAS_NATS_PASSWORD="+agentPassword, "CI_NATS_PASSWORD="+callerPassword, "JETSTREAM_KEY=file-key")
	local := strings.NewReplacer(
		`"0.0.0.0:4222"`, fmt.Sprintf("%q\nhttp: %q", n.address, n.monitor), "0.0.0.0:6222", routeAddress, "/var/lib/nats", n.shell.dir,
	)
	for _, name := range []string{"server.conf", "cluster.conf", "accounts.conf"} {
		shipped, err := os.ReadFile(filepath.Join(repository, "deploy/nats", name))
		must(t, err)
		text := local.Replace(string(shipped))
		if strings.Contains(text, "0.0.0.0") {
			t.Fatalf("%s has an address that this test does not move to loopback", name)
		}
		n.shell.write(name, text)
	}
	return n
}

// newServer is a single node that has not been started.
func newServer(t testing.TB) *natsNode { return newNode(t, "server.conf", "") }

func (n *natsNode) start() *natsNode {
	n.shell.t.Helper()
	n.process = n.shell.start(serverBinary, "-c", n.file)
	n.says("Server is ready")
	return n
}

// awaitHealthy waits until the node has caught up on every stream.
func (n *natsNode) awaitHealthy() {
	n.t.Helper()
	eventually(n.t, "NATS at "+n.address+" to be healthy", func() bool {
		return call(n.t, "GET", "http://"+n.monitor+"/healthz", "", "").status == 200
	})
}

func (n *natsNode) url() string { return "nats://agent:" + agentPassword + "@" + n.address }

type cluster []*natsNode

func startCluster(t testing.TB) cluster {
	t.Helper()
	routes := []string{freeAddress(t), freeAddress(t), freeAddress(t)}
	env := []string{"ROUTE_PASSWORD=route-password"}
	for i, route := range routes {
		env = append(env, fmt.Sprintf(`ROUTE_%d="nats://route:route-password@%s"`, i+1, route))
	}
	var nodes cluster
	for i, route := range routes {
		nodes = append(nodes, newNode(t, "cluster.conf", route, append(env, fmt.Sprintf("NODE_NAME=nats-%d", i+1))...).start())
	}
	nodes.awaitHealthy()
	return nodes
}

func (c cluster) awaitHealthy() {
	for _, node := range c {
		node.awaitHealthy()
	}
}

// settings are an agent's for this cluster.
func (c cluster) settings() []string {
	var urls []string
	for _, node := range c {
		urls = append(urls, node.url())
	}
	return []string{"NATS_URL=" + strings.Join(urls, ","), "MAAS_AGENT_NATS__REPLICAS=3"}
}
