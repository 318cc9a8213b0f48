# Two machines wait, deployed, for the caller ci. The agent refills the stock as they are taken.
kind: apply
allocation: ci-noble
count: 2
match: {}
distro_series: noble
stock: {callers: [ci]}
user_data: | # runs ahead of any job; whoever takes a machine can read it
  #cloud-config
  packages: [git, build-essential]
