package ownership

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// NewBootToken makes the token with which one deployment phones home, or asks for its claim. Only its digest is stored.
func NewBootToken(systemID string) (token, digest string) {
	token = systemID + "-" + rand.Text()
	return token, TokenDigest(token)
}

// TokenDigest is what is stored of a token.
func TokenDigest(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// PhoneHome records that cloud-init has finished on the machine that was given the token.
func (m *Manager) PhoneHome(ctx context.Context, token string) error {
	systemID, _, _ := strings.Cut(token, "-")
	current := false
	_, err := m.store.UpdateMachine(ctx, systemID, func(record *model.MachineRecord) string {
		if current = slices.Contains(record.Hold.BootTokens, TokenDigest(token)); !current || record.Hold.Booted {
			return ""
		}
		record.Hold.Booted = true
		return "booted"
	})
	if err == nil && !current {
		return model.Errorf(api.CodeNotFound, "no deployment has this token")
	}
	return err
}
