package bus

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/model"
)

// ServerOptions are what StartServer needs besides the config.
type ServerOptions struct {
	// Open lets anyone in as the operator. It is for the demo, and for loopback only.
	Open   bool
	Logger *slog.Logger
}

// Server is a NATS server inside the agent's process.
type Server struct {
	cfg     config.Config
	options ServerOptions
	// nats is replaced when the server is restarted.
	nats  atomic.Pointer[server.Server]
	dir   stateDir
	lock  *flock.Flock
	url   string
	token string
	close sync.Once
}

// StartServer starts a NATS server on nats.listen, with JetStream under state_dir.
func StartServer(cfg config.Config, options ServerOptions) (*Server, error) {
	s := &Server{cfg: cfg, options: options, dir: stateDir(cfg.StateDir)}
	settings, err := serverSettings(cfg, options.Open)
	if err != nil {
		return nil, err
	}
	if s.lock, err = s.dir.lock(); err != nil {
		return nil, err
	}
	if s.token = string(cfg.NATS.Token); s.token == "" && !options.Open {
		s.token, err = s.dir.makeToken()
	}
	if err == nil {
		err = s.start(settings)
	}
	if err == nil {
		// A restart keeps the port, even if the system chose it.
		host, _, _ := net.SplitHostPort(cfg.NATS.Listen)
		s.cfg.NATS.Listen = net.JoinHostPort(host, strconv.Itoa(s.nats.Load().Addr().(*net.TCPAddr).Port))
		s.url = localURL(s.cfg.NATS.Listen, settings.TLSConfig != nil)
		err = s.dir.write(urlFile, s.url)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func serverSettings(cfg config.Config, open bool) (*server.Options, error) {
	host, portText, err := net.SplitHostPort(cfg.NATS.Listen)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return nil, fmt.Errorf("nats.listen: %q is not an address like 127.0.0.1:4222", cfg.NATS.Listen)
	}
	if open && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("nats.listen: a server that needs no token must listen on loopback, and %s is not", cfg.NATS.Listen)
	}
	settings := &server.Options{
		ServerName: "maas-agent", Host: host, Port: cmp.Or(int(port), server.RANDOM_PORT), NoSigs: true,
		JetStream: true, StoreDir: cfg.StateDir, SyncAlways: true, JetStreamCipher: server.AES,
		// The disk is the limit. NATS's default shrinks with the free space, and could refuse its own streams at a restart.
		JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 30,
		// The defaults are too short for a host that is busy.
		AuthTimeout: 10, TLSTimeout: 10,
	}
	if cfg.NATS.TLSCert != "" || cfg.NATS.TLSKey != "" {
		pair, err := tls.LoadX509KeyPair(cfg.NATS.TLSCert, cfg.NATS.TLSKey)
		if err != nil {
			return nil, fmt.Errorf("nats.tls_cert and nats.tls_key: %w", err)
		}
		settings.TLSConfig = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	}
	return settings, nil
}

func (s *Server) start(settings *server.Options) (err error) {
	if settings.JetStreamKey, err = s.dir.dataKey(string(s.cfg.Secrets.Key)); err != nil {
		return err
	}
	auth, err := newAuthenticator(settings, s.cfg, s.token, s.options.Open)
	if err != nil {
		return err
	}
	settings.CustomClientAuthentication = auth
	if auth.server, err = server.NewServer(settings); err != nil {
		return fmt.Errorf("start the embedded NATS server: %w", err)
	}
	log := &serverLog{logger: cmp.Or(s.options.Logger, slog.New(slog.DiscardHandler)).With("component", "nats-server")}
	auth.server.SetLogger(log, false, false)
	auth.server.Start()
	s.nats.Store(auth.server)
	if failure := log.fatal.Load(); failure != nil {
		if strings.Contains(*failure, "listening on port") {
			return fmt.Errorf("the embedded NATS server cannot listen on %s: set nats.listen to a free address, "+
				"or nats.url to use a server that is running (%s)", s.cfg.NATS.Listen, *failure)
		}
		return fmt.Errorf("start the embedded NATS server: %s", *failure)
	}
	if !auth.server.ReadyForConnections(time.Minute) {
		return errors.New("the embedded NATS server did not start within a minute")
	}
	return nil
}

// Supervise tells healthy how the server is, until ctx ends. After one failed write, as on a full disk, NATS takes
// no more until it is restarted, so this restarts it once the disk has room.
func (s *Server) Supervise(ctx context.Context, healthy func(error)) {
	for model.Sleep(ctx, checkEvery) {
		failure := s.nats.Load().Healthz(nil).Error
		if failure == "" {
			healthy(nil)
			continue
		}
		healthy(errors.New(failure))
		if settings, err := serverSettings(s.cfg, s.options.Open); err == nil && s.dir.hasRoom() {
			s.stop()
			if err := s.start(settings); err != nil {
				healthy(err)
			}
		}
	}
}

func (s *Server) stop() {
	if running := s.nats.Load(); running != nil {
		running.Shutdown()
		running.WaitForShutdown()
	}
}

// InProcessConn implements nats.InProcessConnProvider, so that connections outlast a restart.
func (s *Server) InProcessConn() (net.Conn, error) { return s.nats.Load().InProcessConn() }

// localURL is how a process on the same host reaches a listening address.
func localURL(listen string, secure bool) string {
	if host, port, err := net.SplitHostPort(listen); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		listen = net.JoinHostPort("127.0.0.1", port)
	}
	if secure {
		return "tls://" + listen
	}
	return "nats://" + listen
}

// URL is where clients on this host connect. It holds no token.
func (s *Server) URL() string { return s.url }

// Connect connects in process, as the operator.
func (s *Server) Connect(name string, options ...nats.Option) (*nats.Conn, error) {
	own := append(baseOptions(name), nats.InProcessServer(s), nats.Token(s.token))
	return nats.Connect("", append(own, options...)...)
}

// Close stops the server and frees the state directory. Close its connections first.
func (s *Server) Close() {
	s.close.Do(func() {
		s.stop()
		_ = os.Remove(s.dir.path(urlFile))
		_ = s.lock.Unlock()
	})
}

// serverLog passes the server's log to slog, and keeps the failure that would end a server on its own.
type serverLog struct {
	logger *slog.Logger
	fatal  atomic.Pointer[string]
}

func (l *serverLog) log(level slog.Level, format string, args []any) {
	if l.logger.Enabled(context.Background(), level) {
		l.logger.Log(context.Background(), level, fmt.Sprintf(format, args...))
	}
}

func (l *serverLog) Noticef(format string, args ...any) { l.log(slog.LevelDebug, format, args) }
func (l *serverLog) Warnf(format string, args ...any)   { l.log(slog.LevelWarn, format, args) }
func (l *serverLog) Errorf(format string, args ...any)  { l.log(slog.LevelError, format, args) }

// Debugf and Tracef drop their lines, which can hold the content of messages.
func (*serverLog) Debugf(string, ...any) {}
func (*serverLog) Tracef(string, ...any) {}

func (l *serverLog) Fatalf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	l.fatal.CompareAndSwap(nil, &text)
}
