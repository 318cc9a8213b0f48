# Gives back one member, erased, with the name, interfaces and disks that it had before.
id: cluster-shrink
kind: release
allocation: cluster
machine: {hostname: worker-07}
quick_erase: true
