# Installs Ubuntu on the machines that allocate.yaml holds.
id: web-deploy
kind: deploy
allocation: web
distro_series: noble
on_failure: replace # quarantine a machine that fails, and take another
user_data: |
  #cloud-config
  packages: [nginx]
