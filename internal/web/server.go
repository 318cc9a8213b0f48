// Package web serves the agent's HTTP API, webhooks, probes and dashboard.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	headerTimeout = 5 * time.Second
	// readTimeout covers a request's headers and body.
	readTimeout = 10 * time.Second
	// backendTimeout leaves room for a plan on a slow MAAS, and for a slow BMC.
	backendTimeout = 60 * time.Second
	writeTimeout   = backendTimeout + 30*time.Second
	idleTimeout    = 2 * time.Minute
	// shutdownGrace is how long requests under way may take once Serve is told to end.
	shutdownGrace  = 3 * time.Second
	maxHeaderBytes = 32 << 10
)

// Options configure a Server. Only Backend is required.
type Options struct {
	Backend Backend
	// Token is the operator's.
	Token string
	// HookToken opens only the machine, power and Alertmanager hooks.
	HookToken string
	// HookSecret checks Standard Webhooks signatures on the machine hook.
	HookSecret string
	// Operators and Callers map names to tokens. One with no token cannot use HTTP.
	Operators, Callers map[string]string
	// Metrics serves /metrics.
	Metrics http.Handler
	// TLSCert and TLSKey are PEM files, read again when they change.
	TLSCert, TLSKey string
	Logger          *slog.Logger
}

// Server is the agent's HTTP side.
type Server struct {
	backend    Backend
	metrics    http.Handler
	log        *slog.Logger
	keys       keyring
	signatures *signatures
	tls        *tls.Config
	hub        *hub
	polls      atomic.Int32
}

// New checks the options and loads the certificate. Its errors quote no secret.
func New(options Options) (*Server, error) {
	if options.Backend == nil {
		return nil, errors.New("web: no backend")
	}
	s := &Server{backend: options.Backend, metrics: options.Metrics, log: options.Logger}
	if s.log == nil {
		s.log = slog.New(slog.DiscardHandler)
	}
	s.hub = &hub{backend: s.backend, log: s.log}
	var err error
	if s.keys, err = newKeyring(options); err != nil {
		return nil, err
	}
	if s.signatures, err = newSignatures(options.HookSecret); err != nil {
		return nil, err
	}
	if s.tls, err = newTLSConfig(options.TLSCert, options.TLSKey, s.log); err != nil {
		return nil, err
	}
	return s, nil
}

// Serve answers on listener until ctx ends. It then closes the event streams,
// lets other requests finish briefly, closes listener and returns nil.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	server := &http.Server{
		Handler:           s.Handler(ctx),
		TLSConfig:         s.tls,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		WriteTimeout:      writeTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		// What net/http logs is mostly other people's failed handshakes.
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	stopped := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(stopped)
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
		defer cancel()
		if server.Shutdown(grace) != nil {
			_ = server.Close()
		}
	})

	var err error
	if s.tls != nil {
		err = server.ServeTLS(listener, "", "")
	} else {
		err = server.Serve(listener)
	}
	stop()
	<-stopped
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("serve HTTP: %w", err)
}
