# Three control nodes, one in each zone, and five workers spread over the zones: all eight or none.
id: cluster-create
kind: deploy
allocation: cluster
distro_series: noble
on_failure: replace # a replacement gets the member's name, address and disks
match: {min_cpu_count: 8}
spread: zone

# For every node, unless its member says otherwise.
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

members:
  - name: control-1
    match: {zone: default}
    set: &control
      hostname: 'control-{{.Seq}}'
      tags: [control]
      interfaces: # merged by name
        - name: data
          type: vlan
          parents: [bond0]
          vid: 100
          links: [{subnet: 203.0.113.0/25, mode: static, address: '{{ipAdd "203.0.113.30" .Seq}}'}]
  - {name: control-2, match: {zone: zone-a}, set: *control}
  - {name: control-3, match: {zone: zone-b}, set: *control}
  - name: worker-1
  - name: worker-2
  - name: worker-3
  - name: worker-4
  - name: worker-5
