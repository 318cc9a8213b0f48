package steward

import (
	"context"
	"time"
)

// reviewSpacing folds the changes of a large allocation's members into few events.
const reviewSpacing = time.Second

func (s *Steward) lookAtAllocation(ctx context.Context, name string) (again time.Time, err error) {
	if next := s.reviewed[name].Add(reviewSpacing); time.Now().Before(next) {
		return next, nil
	}
	s.reviewed[name] = time.Now()
	// Nothing drifts until MAAS has been recognised, which brings another look.
	if s.Fleet.Status().User != "" {
		if err := s.Review(ctx, name, ""); err != nil {
			return again, err
		}
	}
	allocation, err := s.Warn(ctx, name)
	if err != nil || !allocation.Active() {
		delete(s.reviewed, name)
		return again, err
	}
	if s.leases.Add(name, 0); allocation.Leased() && time.Now().Before(allocation.WarnAt()) {
		return allocation.WarnAt(), nil
	}
	return again, nil
}
