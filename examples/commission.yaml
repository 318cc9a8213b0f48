# Brings a server that MAAS has never seen to Ready, from its BMC address alone.
# The result has its PXE MAC.
id: r12-01
kind: commission
bmc:
  type: ipmi
  address: 192.0.2.11
  credentials: factory # a login in agent.yaml
expect: {min_cpu_count: 8, min_memory: 16384} # or it fails with hardware_mismatch
set:
  hostname: r12-01
  zone: zone-a
