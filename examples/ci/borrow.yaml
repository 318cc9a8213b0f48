# A build borrows two machines. If it dies, the lease runs out and they come back erased.
id: ci-build-1 # also the allocation's name
kind: deploy
labels: {pipeline: kernel}
count: 2
match: {}
wait: 30m
distro_series: noble
ttl: 2m # short, to be watched; a real build would ask for an hour
on_release: {erase: true, quick_erase: true}
set:
  hostname: 'ci-{{.Seq | pad 2}}'
