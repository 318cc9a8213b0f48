# MAAS has a package, a unit and a /usr/sbin program called maas-agent, so here everything is maas-intent-agent.
# build.sh fills dist/stage and sets the variables.
name: maas-intent-agent
version: ${VERSION}
arch: ${ARCH}
section: admin
priority: optional
maintainer: The maas-agent project
description: |-
  event-driven automation for Canonical MAAS
  Commissions, allocates, deploys and releases MAAS machines from intents on NATS.
  It is not the maas-agent of MAAS's rack controller, and can be installed beside it.
depends: [passwd]
recommends: [ca-certificates]
umask: 0o022

contents:
  - {src: dist/stage/deb/maas-agent, dst: /usr/bin/maas-intent-agent, file_info: {mode: 0o755}}
  # On a rack controller /usr/sbin comes first on PATH, so there the short name stays MAAS's.
  - {src: maas-intent-agent, dst: /usr/bin/maas-agent, type: symlink}
  - {src: deploy/package/maas-intent-agent.service, dst: /lib/systemd/system/maas-intent-agent.service}
  - {dst: /etc/maas-intent-agent, type: dir, file_info: {mode: 0o750}}
  - {dst: /etc/maas-intent-agent/policies, type: dir}
  - {src: deploy/package/agent.yaml, dst: /etc/maas-intent-agent/agent.yaml, type: config|noreplace}
  - {src: deploy/package/policies.yaml, dst: /etc/maas-intent-agent/policies/packaged.yaml, type: config|noreplace}
  - {src: dist/stage/deb/completion.bash, dst: /usr/share/bash-completion/completions/maas-intent-agent}
  - {src: deploy/package/short-name.bash, dst: /usr/share/bash-completion/completions/maas-agent.bash}
  - {src: dist/stage/deb/completion.zsh, dst: /usr/share/zsh/vendor-completions/_maas-intent-agent}
  - {src: dist/stage/deb/completion.fish, dst: /usr/share/fish/vendor_completions.d/maas-intent-agent.fish}
  - {src: dist/stage/common, dst: /usr/share/doc/maas-intent-agent, type: tree}

scripts:
  postinstall: deploy/package/postinst
  preremove: deploy/package/prerm
  postremove: deploy/package/postrm
