# Four Kubernetes workers, kept as this file says. Edit it, and apply it again.
kind: apply
allocation: workers
count: 4
match: {min_cpu_count: 8}
spread: zone
distro_series: jammy # change this, or the user data, to reinstall each worker on its own machine
set:
  hostname: 'kube-{{.Seq | pad 2}}'
  tags: [kubernetes]
rollout: {batch: 1, gates: [drain, ready]}
repair: {after: 10m, max: 1}

user_data_template: true
user_data: |
  #cloud-config
  # Add your own packages and kubeadm join.
  write_files:
    - path: /etc/default/kubelet
      content: KUBELET_EXTRA_ARGS=--node-labels=topology.kubernetes.io/zone={{.Machine.Zone}}
