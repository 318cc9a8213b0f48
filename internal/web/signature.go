package web

import (
	"crypto/sha256"
	"errors"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/maas-agent/maas-agent/api"
)

const (
	// replayWindow is the longest that a signature can be good for: its timestamp may be five minutes out either way.
	replayWindow = 10*time.Minute + time.Second
	// maxRemembered bounds the ids kept, at about 5 MB.
	maxRemembered = 50_000
)

type messageID [sha256.Size]byte

// signatures checks Standard Webhooks messages, and takes each only once.
type signatures struct {
	webhook *webhooks.Webhook

	mu sync.Mutex
	// seen says when each id may be forgotten.
	seen  map[messageID]time.Time
	swept time.Time
}

// newSignatures returns nil if there is no secret.
func newSignatures(secret string) (*signatures, error) {
	if secret == "" {
		return nil, nil
	}
	webhook, err := webhooks.NewWebhook(strings.TrimSpace(secret))
	if err != nil {
		return nil, errors.New(`http.hook_secret is not whsec_ and then base64; make one with: echo "whsec_$(openssl rand -base64 32)"`)
	}
	return &signatures{webhook: webhook, seen: map[messageID]time.Time{}}, nil
}

func isSigned(r *http.Request) bool { return r.Header.Get(webhooks.HeaderWebhookSignature) != "" }

// once calls act if the message is well signed and new. A repeat is no error, or its sender would
// try for ever. If act fails, the sender may try the same id again.
func (s *signatures) once(header http.Header, body []byte, act func() error) error {
	if err := s.webhook.Verify(body, header); err != nil {
		message, hint := "the webhook's signature is wrong", "sign webhook-id, webhook-timestamp and the body with http.hook_secret"
		if errors.Is(err, webhooks.ErrMessageTooOld) || errors.Is(err, webhooks.ErrMessageTooNew) {
			message, hint = "the webhook's timestamp is more than five minutes from the agent's clock", "check both clocks"
		}
		return refuse(http.StatusUnauthorized, api.CodeForbidden, message, hint)
	}
	id := messageID(sha256.Sum256([]byte(header.Get(webhooks.HeaderWebhookID))))
	if repeated, err := s.remember(id); repeated || err != nil {
		return err
	}
	err := act()
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.seen, id)
	}
	return err
}

func (s *signatures) remember(id messageID) (repeated bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if now.Sub(s.swept) > time.Minute {
		maps.DeleteFunc(s.seen, func(_ messageID, until time.Time) bool { return now.After(until) })
		s.swept = now
	}
	_, repeated = s.seen[id]
	if !repeated && len(s.seen) >= maxRemembered {
		// Forgetting an id early would let its message be replayed.
		return false, refuse(http.StatusTooManyRequests, api.CodeQuota, "too many signed webhooks in the last ten minutes", "try again later")
	}
	// A repeat may carry a newer timestamp, so it is remembered afresh.
	s.seen[id] = now.Add(replayWindow)
	return repeated, nil
}
