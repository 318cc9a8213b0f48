// Package bustest starts NATS servers on loopback, as an operator's own would run.
package bustest

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// Node is one server with JetStream on disk. It keeps its ports and data over a restart.
type Node struct {
	t       testing.TB
	options func() *server.Options
	port    int
	server  *server.Server
}

// Start starts one server, which stops when the test ends. Each adjust changes its
// options first, for instance by loading a config file; the addresses stay on loopback.
func Start(t testing.TB, adjust ...func(*server.Options)) *Node {
	t.Helper()
	node := newNode(t, freePorts(t, 1)[0], adjust, func(*server.Options) {})
	node.Restart()
	return node
}

func newNode(t testing.TB, port int, adjust []func(*server.Options), place func(*server.Options)) *Node {
	dir := t.TempDir()
	node := &Node{t: t, port: port, options: func() *server.Options {
		options := &server.Options{AuthTimeout: 10, TLSTimeout: 10}
		for _, change := range adjust {
			change(options)
		}
		options.Host, options.Port, options.HTTPPort = "127.0.0.1", port, 0
		options.JetStream, options.StoreDir, options.JetStreamMaxStore = true, dir, 1<<40
		options.NoSigs, options.NoLog = true, true
		place(options)
		return options
	}}
	t.Cleanup(node.Stop)
	return node
}

// URL is the node's address for clients.
func (n *Node) URL() string { return fmt.Sprintf("nats://127.0.0.1:%d", n.port) }

// Stop does nothing to a node that is stopped.
func (n *Node) Stop() {
	if n.server != nil {
		n.server.Shutdown()
		n.server.WaitForShutdown()
		n.server = nil
	}
}

// Restart starts the node, after stopping it if it runs.
func (n *Node) Restart() {
	n.t.Helper()
	// An outgoing connection may have been given the port for the moment.
	Eventually(n.t, "NATS to listen on "+n.URL(), func() bool {
		n.Stop()
		var err error
		if n.server, err = server.NewServer(n.options()); err != nil {
			n.t.Fatalf("configure NATS: %v", err)
		}
		n.server.Start()
		return n.server.ReadyForConnections(5 * time.Second)
	})
}

// Connect returns a connection that reconnects quickly, and closes when the test ends.
func (n *Node) Connect(options ...nats.Option) *nats.Conn {
	n.t.Helper()
	return connect(n.t, n.URL(), options)
}

// Cluster is three nodes.
type Cluster struct {
	Nodes []*Node
}

// StartCluster returns once the cluster can make streams with three replicas.
func StartCluster(t testing.TB, adjust ...func(*server.Options)) *Cluster {
	t.Helper()
	ports := freePorts(t, 6)
	cluster := &Cluster{}
	for i := range 3 {
		cluster.Nodes = append(cluster.Nodes, newNode(t, ports[i], adjust, func(options *server.Options) {
			options.ServerName = fmt.Sprintf("node-%d", i)
			options.Cluster.Name, options.Cluster.Host, options.Cluster.Port = "test", "127.0.0.1", ports[3+i]
			login := ""
			if options.Cluster.Username != "" {
				login = options.Cluster.Username + ":" + options.Cluster.Password + "@"
			}
			options.Routes = nil
			for _, port := range ports[3:] {
				options.Routes = append(options.Routes, server.RoutesFromStr(fmt.Sprintf("nats://%s127.0.0.1:%d", login, port))...)
			}
		}))
		cluster.Nodes[i].Restart()
	}
	cluster.WaitReady()
	return cluster
}

// WaitReady returns once the running nodes have a leader that knows them all, and have caught up.
func (c *Cluster) WaitReady() {
	t := c.Nodes[0].t
	t.Helper()
	Eventually(t, "the NATS cluster to be ready", func() bool {
		running, peers := 0, 0
		for _, node := range c.Nodes {
			if node.server == nil {
				continue
			}
			if running++; !node.server.JetStreamIsCurrent() || node.server.Healthz(nil).Error != "" {
				return false
			}
			peers += len(node.server.JetStreamClusterPeers())
		}
		return peers >= running
	})
}

// URL lists every node, as nats.url does.
func (c *Cluster) URL() string {
	var urls []string
	for _, node := range c.Nodes {
		urls = append(urls, node.URL())
	}
	return strings.Join(urls, ",")
}

// Connect is Node.Connect to whichever node runs.
func (c *Cluster) Connect(options ...nats.Option) *nats.Conn {
	c.Nodes[0].t.Helper()
	return connect(c.Nodes[0].t, c.URL(), options)
}

func connect(t testing.TB, url string, options []nats.Option) *nats.Conn {
	t.Helper()
	own := []nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(20 * time.Millisecond), nats.Timeout(10 * time.Second)}
	nc, err := nats.Connect(url, append(own, options...)...)
	if err != nil {
		t.Fatalf("connect to NATS: %v", err)
	}
	t.Cleanup(nc.Close)
	return nc
}

func freePorts(t testing.TB, count int) []int {
	t.Helper()
	ports := make([]int, count)
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports
}

// Eventually waits until done, and fails the test if that takes a minute.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Configured is an adjustment from the text of a config file.
func Configured(t testing.TB, text string) func(*server.Options) {
	return func(options *server.Options) {
		if err := options.ProcessConfigString(text); err != nil {
			t.Fatalf("configure NATS: %v", err)
		}
	}
}

// StartLeaf starts a hub and a leaf node of it, whose JetStream domains are "hub" and "leaf".
func StartLeaf(t testing.TB) (hub, leaf *Node) {
	t.Helper()
	port := freePorts(t, 1)[0]
	hub = Start(t, Configured(t, fmt.Sprintf(`server_name: hub, jetstream {domain: hub}, leafnodes {listen: "127.0.0.1:%d"}`, port)))
	leaf = Start(t, Configured(t, fmt.Sprintf(`server_name: leaf, jetstream {domain: leaf}, leafnodes {remotes: [{url: "nats://127.0.0.1:%d"}]}`, port)))
	Eventually(t, "the leaf node to join", func() bool { return hub.server.NumLeafNodes() == 1 && leaf.server.NumLeafNodes() == 1 })
	return hub, leaf
}
