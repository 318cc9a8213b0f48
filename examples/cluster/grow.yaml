# Adds worker-06 and worker-07. If either fails, the nodes that are running are left alone.
id: cluster-grow
kind: deploy
allocation: cluster
grow: true
count: 2
distro_series: noble
on_failure: replace
match: {min_cpu_count: 8}
spread: zone
set:
  hostname: 'worker-{{.Seq | pad 2}}' # .Seq is the lowest number that gives a free name
  tags: [cluster]
  interfaces:
    - {name: bond0, type: bond, parents: [eth1, eth2], bond_mode: 802.3ad, bond_lacp_rate: fast, fabric: fabric-0, mtu: 9000}
    - name: data
      type: vlan
      parents: [bond0]
      vid: 100
      links: [{subnet: 203.0.113.0/25, mode: static, address: '{{ipAdd "203.0.113.40" .Seq}}'}]
    - {name: storage, type: vlan, parents: [bond0], vid: 200}
  storage: # a mirrored root on the two large disks
    layout: blank
    disks:
      - name: a
        match: {min_size: 400GB}
        boot: true
        partitions: [{size: 512MiB, fs: fat32, mount: /boot/efi}, {name: a2}]
      - {name: b, match: {min_size: 400GB}, partitions: [{size: 512MiB}, {name: b2}]}
    raids: [{name: md0, level: 1, devices: [a2, b2], fs: ext4, mount: /}]
