package model

// Deployment is enough of a deploy call to tell it from another, and to make it again on another machine.
type Deployment struct {
	// UserData is a digest, or empty for none. Source is the intent whose secrets have the text.
	UserData string `json:"user_data,omitempty"`
	Source   string `json:"source,omitempty"`
	Template bool   `json:"template,omitempty"`
	// License is a digest of the license key, or empty for none. LicenseSource is the intent that has the key, if that is not Source.
	License       string `json:"license,omitempty"`
	LicenseSource string `json:"license_source,omitempty"`
	// From is the stock whose user data and keys come first, if it has any.
	From string `json:"from,omitempty"`
	// Options are the names of the flags that were set.
	Options  []string `json:"options,omitempty"`
	Series   string   `json:"series,omitempty"`
	Kernel   string   `json:"kernel,omitempty"`
	Revision string   `json:"revision,omitempty"`
	// Spec is a digest of all else in an apply that takes an installation to change. It is empty after a deploy intent.
	Spec string `json:"spec,omitempty"`
	// Pending says that the rollout has yet to see the machine back at work.
	Pending bool `json:"pending,omitempty"`
}

// Adoption is the proof of a hold on a machine that takes no mark, since it is locked or another user's.
type Adoption struct {
	Owner string `json:"owner"`
	// Event is the machine's newest in MAAS's log when it was last known to run the same deployment.
	Event int `json:"event"`
}

// Pin is an automatic address that a member keeps, as a static one, through its reinstalls.
// One with no address has been given up, and is automatic again.
type Pin struct {
	Interface string `json:"interface"`
	Link      Link   `json:"link"`
}

// Declared is what the last apply has said of a member, so that the next can undo what it leaves out.
type Declared struct {
	Tags        []string `json:"tags,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
	Interfaces  []string `json:"interfaces,omitempty"`
	KernelOpts  bool     `json:"kernel_opts,omitempty"`
	// Storage is a digest, or empty for none.
	Storage string `json:"storage,omitempty"`
}

// StaticAddresses lists those that stay with a machine through a release.
func (m *Machine) StaticAddresses() (addresses []string) {
	for _, nic := range m.Interfaces {
		for _, link := range nic.Links {
			if link.Mode == "static" && link.Address != "" {
				addresses = append(addresses, link.Address)
			}
		}
	}
	return addresses
}

// Running reports whether the machine has a system on it that someone may depend on.
func (m *Machine) Running() bool { return m.Status == StatusDeployed || m.Status.InRescue() }

// Running is also true of a member that MAAS has failed to switch off for a release.
func (r *MachineRecord) Running() bool {
	return r.Machine.Running() || r.Status == StatusFailedReleasing && (r.Hold.Deployment != nil && !r.Hold.Deployment.Pending || r.Hold.Adoption != nil)
}
