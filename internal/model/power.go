package model

// Power is what identifies a machine's power control. It holds no secret.
type Power struct {
	// Address is the power address as typed, less any password in it.
	Address string `json:"address,omitempty"`
	// Host is the address's host in its one spelling, with any port that is not a BMC's usual one.
	Host string `json:"host,omitempty"`
	// Resolved holds what Host resolves to, spelt as hosts, when it is a DNS name.
	Resolved []string `json:"resolved,omitempty"`
	// Node tells apart the machines behind one address, by MAAS's parameter names.
	Node   map[string]string `json:"node,omitempty"`
	BMCMAC string            `json:"bmc_mac,omitempty"`
	// HasLogin says that MAAS has credentials for the BMC.
	HasLogin bool `json:"has_login,omitempty"`
	// Login is a digest of user and password, which shows when enlistment has replaced them. It is never stored.
	Login string `json:"-"`
}
