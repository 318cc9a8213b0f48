# Holds two machines, or none, as the allocation "web".
id: web-allocate
kind: allocate
allocation: web
labels: {role: web} # the policy "web" gives names, pool and tags
count: 2
match: {min_cpu_count: 4, min_memory: 8192}
wait: 10m # queue for this long if too few are Ready
set:
  domain: example.test
  interfaces:
    - type: vlan
      parents: [eth0]
      vid: 100
      links: [{subnet: 203.0.113.0/25, mode: auto}]
