# shellcheck shell=bash disable=SC1090
# Completion runs the command, so it is only offered where maas-agent is ours and not MAAS's daemon.
if [[ $(type -P maas-agent) -ef /usr/bin/maas-intent-agent ]]; then
  source <(/usr/bin/maas-intent-agent completion bash)
fi
