package planner

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

// Secrets returns those of an intent, if it has any.
func Secrets(ctx context.Context, records *store.Store, intent string) (request.Secrets, error) {
	var secrets request.Secrets
	stored, err := records.Secrets(ctx, intent)
	if errors.Is(err, store.ErrSecretKey) {
		return secrets, model.Hinted(api.CodeInvalid, "restore the key, or send the intent again under a new id", "%v", err)
	}
	if err != nil || stored == nil {
		return secrets, err
	}
	return secrets, json.Unmarshal(stored, &secrets)
}

// WholeRequest is the intent as it was sent, secrets and all.
func WholeRequest(ctx context.Context, records *store.Store, intent *model.Intent) (api.Request, error) {
	if !intent.HasSecrets {
		return intent.Request, nil
	}
	secrets, err := Secrets(ctx, records, intent.ID())
	return request.Join(intent.Request, secrets), err
}
