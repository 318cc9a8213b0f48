package stock

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

func unknownToken() *api.Error {
	return model.Errorf(api.CodeNotFound, "no machine waits with this token")
}

// hear notes a call, and returns the caller's record with a channel that is closed when its service's part next changes.
func (m *Manager) hear(token string) (*model.MachineRecord, <-chan struct{}) {
	id, _, _ := strings.Cut(token, "-")
	m.mu.Lock()
	defer m.mu.Unlock()
	record := m.store.Machines.Get(id)
	if !record.Held() || !slices.Contains(model.Deref(record.Hold.Service).Tokens, ownership.TokenDigest(token)) {
		return nil, nil
	}
	s := cmp.Or(m.services[id], &service{changed: make(chan struct{})})
	s.heard, m.services[id] = time.Now(), s
	return record, s.changed
}

// AwaitClaim returns the claim on a token's machine once there is one, or nil when ctx ends.
func (m *Manager) AwaitClaim(ctx context.Context, token string) (*model.Claim, error) {
	id, _, _ := strings.Cut(token, "-")
	wasSilent := time.Since(m.Heard(id)) >= heardWithin
	for {
		record, changed := m.hear(token)
		if record == nil {
			return nil, unknownToken()
		}
		switch service := record.Hold.Service; {
		case service.State == model.ServiceStarting:
			if err := m.update(ctx, record, func(s *model.Service) { s.State = cmp.Or(s.State, model.ServiceWaiting) }); err != nil {
				return nil, err
			}
			continue
		case service.Claim != "":
			if claim, err := m.claim(ctx, record); claim != nil || err != nil {
				return claim, err
			}
		case wasSilent:
			wasSilent = false
			m.engine.Signal(Signal(record.Hold.Allocation))
			m.back(record.Hold.Allocation)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nil
		}
	}
}

// claim is nil once its intent has been stopped.
func (m *Manager) claim(ctx context.Context, record *model.MachineRecord) (*model.Claim, error) {
	task := m.store.Tasks.Get(record.Hold.Service.Claim)
	if task == nil || task.SystemID != record.SystemID {
		return nil, nil
	}
	intent := m.store.Intents.Get(task.Intent)
	if intent == nil || intent.Outcome != "" {
		return nil, nil
	}
	texts, deployment := m.drafter.Texts(intent), model.Deref(record.Hold.Deployment)
	script, err := texts.For(ctx, task.Allocation, task.Member, deployment)
	if err == nil {
		script, err = m.drafter.UserData(intent, task, record, deployment, script)
	}
	if err != nil {
		return nil, err
	}
	return &model.Claim{ID: task.ID(), Hostname: record.Hostname, SSHKeys: texts.Keys(deployment), Script: script}, nil
}

// Report records a service's word on its claim. An exit status ends the token.
func (m *Manager) Report(ctx context.Context, token string, report model.ClaimReport) error {
	record, _ := m.hear(token)
	switch {
	case record == nil:
		return unknownToken()
	case report.Claim != record.Hold.Service.Claim:
		// It has had a claim that these records have missed, so it must never be given another.
		return cmp.Or(m.update(ctx, record, func(s *model.Service) { *s = model.Service{State: model.ServiceClaimed} }), error(unknownToken()))
	case report.Status == nil && record.Hold.Service.Started:
		return nil
	case report.Status == nil:
		return m.update(ctx, record, func(s *model.Service) { s.Started = s.Claim != "" })
	}
	return m.update(ctx, record, func(s *model.Service) { s.State, s.Status, s.Tokens = model.ServiceReported, *report.Status, nil })
}

// Offer lets the task's machine have its claim.
func (m *Manager) Offer(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	if err := t.Save(ctx); err != nil {
		return err
	}
	return m.update(ctx, record, func(s *model.Service) { s.Claim = t.ID() })
}

// Withdraw ends the token of a machine whose handover is given up.
func (m *Manager) Withdraw(ctx context.Context, record *model.MachineRecord) error {
	return m.update(ctx, record, func(s *model.Service) { s.Tokens = nil })
}

// update changes the service of the deployment that a record has.
func (m *Manager) update(ctx context.Context, record *model.MachineRecord, change func(*model.Service)) error {
	_, err := m.store.UpdateMachine(ctx, record.SystemID, func(latest *model.MachineRecord) string {
		if latest.Hold.Service != nil && latest.Hold.Token == record.Hold.Token {
			service := *latest.Hold.Service
			change(&service)
			latest.Hold.Service = &service
		}
		return ""
	})
	return err
}
