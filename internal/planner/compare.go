package planner

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/scheduler"
	"github.com/maas-agent/maas-agent/policies"
)

// Difference is the draft for one member of a declared allocation.
type Difference struct {
	*Draft
	// Deployment is what the member is to run, or is taken to run.
	Deployment model.Deployment
	// Undeclared are the interfaces, and UndeclaredStorage the storage, to put back since the spec has dropped them.
	Undeclared        []string
	UndeclaredStorage bool

	// was is nil for a machine that is being adopted.
	was *model.Hold
	own api.Set
}

// Comparer compares the members of an allocation with one apply. It writes nothing.
type Comparer struct {
	*Drafter
	maas   *maas.Client
	owner  *ownership.Manager
	intent *model.Intent
	Texts  *Texts
}

// Comparer is for one run of an apply's claim.
func (p *Drafter) Comparer(client *maas.Client, owner *ownership.Manager, intent *model.Intent) *Comparer {
	return &Comparer{p, client, owner, intent, p.Texts(intent)}
}

// deploymentFor has the digest of all that takes an installation to change. It is of the spec as written, so that
// the same spec never reinstalls a member, whatever MAAS or a template has come to say of the machine.
func (c *Comparer) deploymentFor(member model.Member) model.Deployment {
	deployment, set := DeploymentOf(c.intent), member.Set
	values := []any{
		strings.ToLower(deployment.Series), deployment.Kernel, deployment.Revision,
		model.Without(deployment.Options, OptionWaitForBoot), set.Hostname, set.Domain, changes.WithoutTags(set.Interfaces), set.Storage,
	}
	if set.KernelOpts != nil { // Stored digests have no place for none.
		values = append(values, set.KernelOpts)
	}
	deployment.Spec = digestOf(c.intent.Request.Labels, values...)
	return deployment
}

// Add completes the draft of a new member.
func (c *Comparer) Add(d *Draft) (*Difference, error) {
	difference := &Difference{Draft: d, Deployment: c.deploymentFor(d.Task.Member), own: d.Task.Member.Set}
	d.Task.Action, difference.Deployment.Pending = api.ActionAdd, true
	return difference, c.declare(difference)
}

// Begin drafts a member that the allocation has or, with a token, a running machine that it is to adopt.
func (c *Comparer) Begin(ctx context.Context, allocation string, record *model.MachineRecord, wanted model.Member, token string) (*Difference, error) {
	d := &Difference{Draft: &Draft{Task: TaskFor(record), Record: record}, Deployment: c.deploymentFor(wanted), own: wanted.Set}
	hold, old := record.Hold, record.Hold.Member
	if token == "" {
		d.was = &record.Hold
	} else {
		hold.Token, d.Task.Token, d.Task.Allocation = token, token, allocation
	}
	wanted.Seq, wanted.Enforced, wanted.Enforcers, wanted.OnRelease, wanted.Pins = old.Seq, old.Enforced, old.Enforcers, old.OnRelease, old.Pins
	wanted.Set, d.Set = inherit(old, d.own), render.Overrule(d.own, old.Enforced)
	d.Task.Member = wanted
	text, err := c.Texts.For(ctx, allocation, wanted, d.Deployment)
	d.Deployment.UserData = c.Texts.Digest(hold, d.Deployment, text)
	d.Deployment.License = c.Texts.LicenseDigest(hold, d.Deployment)
	d.Deployment.Series = cmp.Or(d.Deployment.Series, record.DistroSeries, model.Deref(hold.Deployment).Series)

	d.Deployment.Revision = cmp.Or(d.Deployment.Revision, model.Deref(hold.Deployment).Revision)

	given := model.Deref(hold.Baseline).Fields["hostname"].Ours
	derived := d.Set.Hostname == old.Set.Hostname && strings.Contains(d.Set.Hostname, ".Machine.Hostname")
	if derived || d.unchanged() && (len(given) == 0 || slices.Contains(given, record.Hostname)) {
		d.Set.Hostname = ""
	}
	return d, err
}

// inherit keeps the storage, interfaces and kernel options that other intents have given a member, which a replacement needs too.
func inherit(old model.Member, set api.Set) api.Set {
	kept := old.Set
	if old.Declared != nil {
		kept = api.Set{}
		if old.Declared.Storage == "" {
			kept.Storage = old.Set.Storage
		}
		if len(old.Declared.Interfaces) == 0 {
			kept.Interfaces = old.Set.Interfaces
		}
		if !old.Declared.KernelOpts {
			kept.KernelOpts = old.Set.KernelOpts
		}
	}
	return render.Merge(kept, set)
}

// unchanged reports whether the member was installed from, or adopted under, the same spec.
func (d *Difference) unchanged() bool {
	if d.was == nil {
		return true
	}
	has := model.Deref(d.was.Deployment)
	return has.Spec == d.Deployment.Spec && has.UserData == d.Deployment.UserData && has.License == d.Deployment.License && !d.Down()
}

// Down reports whether the member has no system that works, or is on its way.
func (d *Difference) Down() bool {
	status := d.Record.Status
	return !d.Record.Running() && status != model.StatusDeploying && status != model.StatusTesting && status != model.StatusFailedTesting
}

// Compare gives each draft its action and its changes.
func (c *Comparer) Compare(ctx context.Context, differences []*Difference) error {
	drafts := make([]*Draft, len(differences))
	for i, d := range differences {
		drafts[i] = d.Draft
	}
	if err := c.renderNamed(ctx, c.intent, c.Locked, drafts); err != nil {
		return err
	}
	for _, d := range differences {
		if err := c.compare(ctx, d); err != nil {
			return err
		}
		c.noteMisfit(d)
	}
	return nil
}

func (c *Comparer) compare(ctx context.Context, d *Difference) error {
	if err := c.declare(d); err != nil {
		return err
	}
	c.undeclare(d)
	var reasons []model.Change
	if !d.unchanged() {
		d.WillAllocate = true // This lists the changes without judging them.
		if err := c.planChanges(ctx, d.Draft); err != nil {
			return err
		}
		var err error
		if reasons, err = c.otherDeployment(ctx, d); err != nil {
			return err
		}
		d.Task.LaidOut = d.Task.Member.Declared.Storage == storageOf(c.intent, d.was.Member) || d.was.Deployment == nil && d.Record.Running()
		d.Changes = slices.DeleteFunc(d.Changes, func(change model.Change) bool { return change.Once && d.Task.LaidOut })
		if d.Down() || len(reasons) > 0 || slices.ContainsFunc(d.Changes, needsInstallation) {
			return c.reinstall(ctx, d, reasons)
		}
	}
	return c.inPlace(ctx, d)
}

func needsInstallation(change model.Change) bool {
	return change.AtInstallation() || change.Op == model.OpUpdate && (change.Values["hostname"] != "" || change.Values["domain"] != "")
}

func storageOf(intent *model.Intent, member model.Member) string {
	switch {
	case member.Declared != nil && member.Declared.Storage != "":
		return member.Declared.Storage
	case member.Declared != nil || member.Set.Storage == nil:
		return ""
	}
	return digestOf(intent.Request.Labels, member.Set.Storage)
}

// declare records what the spec itself says of a member, apart from what policies add.
func (c *Comparer) declare(d *Difference) error {
	own := d.own
	own.Hostname = ""
	rendered, _, err := render.Set(own, c.vars(c.intent, d.Draft), nil)
	if err != nil {
		return about(d.Record, err)
	}
	d.Task.Member.Declared = &model.Declared{
		Tags: rendered.Tags, Annotations: slices.Sorted(maps.Keys(rendered.Annotations)), Interfaces: render.InterfaceNames(rendered),
		Storage: storageOf(c.intent, model.Member{Set: own}), KernelOpts: own.KernelOpts != nil,
	}
	return nil
}

// undeclare undoes what an earlier apply has given the member, and this one leaves out.
func (c *Comparer) undeclare(d *Difference) {
	if d.was == nil || d.was.Member.Declared == nil {
		return
	}
	before, now, enforced := d.was.Member.Declared, d.Task.Member.Declared, d.was.Member.Enforced
	baseline, set := model.Deref(d.was.Baseline), &d.Task.Set
	for _, tag := range model.Without(before.Tags, slices.Concat(set.Tags, enforced.Tags)...) {
		if had, touched := baseline.Tags[tag]; touched && !had {
			set.RemoveTags = model.With(set.RemoveTags, tag)
		}
	}
	for _, key := range model.Without(before.Annotations, now.Annotations...) {
		if _, fixed := enforced.Annotations[key]; !fixed {
			*set = render.Merge(*set, api.Set{Annotations: map[string]string{key: ""}})
		}
	}
	for _, name := range model.Without(before.Interfaces, slices.Concat(now.Interfaces, render.InterfaceNames(enforced))...) {
		if len(changes.Part(&d.Record.Machine, &baseline, []string{name}, false).Interfaces) > 0 {
			d.Undeclared = append(d.Undeclared, name)
		}
	}
	if before.KernelOpts && set.KernelOpts == nil && enforced.KernelOpts == nil {
		set.KernelOpts = new("")
	}
	d.UndeclaredStorage = before.Storage != "" && now.Storage == "" && baseline.Storage.Touched() && enforced.Storage == nil
}

// otherDeployment lists how a member's installation differs from the spec's. What is not known does not differ.
func (c *Comparer) otherDeployment(ctx context.Context, d *Difference) (reasons []model.Change, err error) {
	r, record, want, has := c.intent.Request, d.Record, d.Deployment, model.Deref(d.was.Deployment)
	differs := func(what, old, wanted string) {
		if old != wanted {
			reasons = append(reasons, model.Change{What: what, Old: old, New: wanted})
		}
	}
	if r.DistroSeries != "" {
		image, err := c.maas.FindImage(ctx, r.DistroSeries)
		if err != nil {
			return nil, err
		}
		if differs("distro_series", record.DistroSeries, image.Series); len(reasons) == 0 && record.OSystem != "" {
			differs("operating system", record.OSystem, image.OSystem)
		}
	}
	differs("hwe_kernel", record.HWEKernel, cmp.Or(want.Kernel, record.HWEKernel))
	differs("revision", has.Revision, want.Revision)
	for _, name := range d.Undeclared {
		differs("interface "+name, "as declared before", "")
	}
	if d.UndeclaredStorage {
		differs("storage", "as declared before", "")
	}
	if d.was.Deployment == nil {
		if want.UserData != "" && record.Running() {
			d.Task.Note("the agent has no record of its user data, and takes it to be the spec's")
		}
		return reasons, nil
	}
	options, wantedOptions := model.Without(has.Options, OptionWaitForBoot), model.Without(want.Options, OptionWaitForBoot)
	if has.Spec == "" {
		// A first apply changes only what it speaks of.
		if wantedOptions = model.With(options, wantedOptions...); want.UserData == "" && has.UserData != "" {
			d.Task.Note("it was deployed with user data that the spec lacks, and a reinstall or a replacement will not get that")
			has.UserData = ""
		}
	}
	differs("options", strings.Join(options, ", "), strings.Join(wantedOptions, ", "))
	if has.Spec != "" || want.License != "" {
		differs("license_key", brief(has.License), brief(want.License))
	}
	if has.UserData != want.UserData {
		reasons = append(reasons, model.Change{What: "user_data", Old: brief(has.UserData), New: brief(want.UserData)})
	}
	return reasons, nil
}

func brief(digest string) string {
	if digest == "" {
		return ""
	}
	return "(hidden) " + digest[:8]
}

// reinstall has the member get again what its release takes away.
func (c *Comparer) reinstall(ctx context.Context, d *Difference, reasons []model.Change) error {
	record, member := d.Record, d.Task.Member
	switch {
	case record.Locked:
		return ownership.Locked(record)
	case record.Status.InRescue():
		return ownership.InRescue(record)
	case record.Status == model.StatusTesting, record.Status == model.StatusFailedTesting, record.Status == model.StatusBroken:
		return model.Hinted(api.CodeWrongState, "see to it in MAAS, or replace it", "%s is %s, and cannot be reinstalled from there", record.Hostname, record.Status)
	}
	if d.Task.Set.Storage == nil {
		policy := c.policies().Decide(policies.Allocate, c.memberFacts(c.intent, d.Task.Allocation, member, record)).Set
		storage := api.Set{Storage: cmp.Or(member.Enforced.Storage, member.Set.Storage, policy.Storage)}
		if !model.Deref(d.was.Baseline).Storage.Touched() {
			storage = api.Set{} // It has never had any of ours.
		}
		storage, _, err := render.Set(storage, c.vars(c.intent, d.Draft), nil)
		if err == nil {
			_, err = changes.Plan(&record.Machine, storage, nil)
		}
		if err != nil {
			return about(record, inSet(err))
		}
		d.Task.Set.Storage, d.Task.LaidOut = storage.Storage, !d.UndeclaredStorage
	}
	if err := c.owner.CheckRelease(ctx, record, ownership.ErasingOf(c.intent.Request)); err != nil {
		return err
	}
	KeepAnnotations(d.Draft)
	d.Task.Action, d.Wipes, d.Deployment.Pending = api.ActionReinstall, true, true
	d.Changes = append(reasons, d.Changes...)
	if d.Down() {
		d.Task.Note("it is %s", record.Status)
	}
	return nil
}

// inPlace leaves the draft with what MAAS changes on a running machine.
func (c *Comparer) inPlace(ctx context.Context, d *Difference) (err error) {
	set, record := &d.Task.Set, d.Record
	if d.was == nil {
		c.noteAsItIs(d)
	} else if record.Status != model.StatusDeployed && record.Status != model.StatusDeploying {
		d.Task.Note("MAAS reports %s; a new revision would reinstall it", record.Status)
	}
	if service := model.Deref(record.Hold.Service); service.Status != 0 {
		d.Task.Note("its script failed with exit status %d when it was taken from stock; a new revision would reinstall it", service.Status)
	}
	// A name that the agent has given, and someone has changed in MAAS, is still the system's own.
	if d.was == nil || !slices.Contains(model.Deref(d.was.Baseline).Fields["hostname"].Ours, set.Hostname) || set.Hostname == record.Hostname {
		set.Hostname, d.Task.Locks = "", TaskFor(record).Locks
	}
	if set.Interfaces, err = changes.InterfaceTags(&record.Machine, set.Interfaces); err != nil {
		d.Task.Note("its interfaces get no tags: %v", err)
	}
	set.Domain, set.KernelOpts, set.Storage, d.Undeclared, d.UndeclaredStorage = "", nil, nil, nil, false
	if len(set.Annotations) > 0 && record.Owner != c.fleet.Status().User {
		d.Task.Note("it gets no annotations, which MAAS takes only from its owner, %s", record.Owner)
		set.Annotations = nil
	}
	// With nothing to change, MAAS's lists are not needed.
	if d.Changes, err = changes.Plan(&record.Machine, *set, nil); err != nil || len(d.Changes) > 0 {
		d.WillAllocate = false
		if err := c.planChanges(ctx, d.Draft); err != nil {
			return err
		}
	}
	switch {
	case d.was == nil:
		d.Task.Action = api.ActionAdd
	case len(d.Changes) > 0:
		d.Task.Action = api.ActionUpdate
	default:
		d.Task.Action, d.Task.Set = api.ActionKeep, api.Set{}
	}
	d.Deployment.Pending = d.was != nil && model.Deref(d.was.Deployment).Pending
	return nil
}

func (c *Comparer) noteAsItIs(d *Difference) {
	d.Task.Note("it is adopted as it is from MAAS user %s, and reinstalled only once the spec changes", d.Record.Owner)
	if name := d.own.Hostname; name != "" && !strings.Contains(name, "{{") && !strings.EqualFold(name, d.Record.Hostname) && !strings.EqualFold(name, d.Record.FQDN()) {
		d.Task.Note("it is named %s, and the spec says %s", d.Record.Hostname, name)
	}
	if series := c.intent.Request.DistroSeries; series != "" && !strings.EqualFold(series, d.Record.DistroSeries) {
		d.Task.Note("it runs %s, and the spec says %s", d.Record.DistroSeries, series)
	}
}

// noteMisfit reports a member that its match would not choose now.
func (c *Comparer) noteMisfit(d *Difference) {
	for _, match := range d.Task.Member.Matches {
		// The spec's own settings may have moved it.
		if d.Set.Pool != "" {
			match.Pool = ""
		}
		if d.Set.Zone != "" {
			match.Zone = ""
		}
		match.Tags, match.NotTags = model.Without(match.Tags, d.Set.RemoveTags...), model.Without(match.NotTags, d.Set.Tags...)
		match.Storage, match.Interfaces = "", ""
		if d.own.Hostname != "" {
			match.Hostname = ""
		}
		if differences, _ := scheduler.Mismatch(match, scheduler.Candidate{Facts: &d.Record.Machine, Public: d.Record.Public()}); len(differences) > 0 {
			d.Task.Note("it no longer fits match, and stays: %s", strings.Join(differences, "; "))
		}
	}
}
