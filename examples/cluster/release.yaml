# Gives back the whole cluster.
id: cluster-release
kind: release
allocation: cluster
quick_erase: true
