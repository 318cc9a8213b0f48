#!/bin/sh
# Runs `make test` on a machine from the stock ci-noble, and exits with its status.
set -eu

# First make a key for this job, and have lease run this script again with a machine.
if [ $# -eq 0 ]; then
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  ssh-keygen -q -t ed25519 -N '' -f "$work/key"
  maas-agent lease --caller ci --from ci-noble --ssh-key "$work/key.pub" -- sh "$0" "$work"
  exit
fi

work=$1
remote() {
  ssh -i "$work/key" -o BatchMode=yes -o ConnectTimeout=10 -o StrictHostKeyChecking=accept-new \
    -o UserKnownHostsFile="$work/hosts" "ubuntu@$MAAS_ADDRESS" "$@"
}

# If the stock was empty, the machine is newly installed and may still be starting.
tries=0
until remote test -e /var/lib/cloud/instance/boot-finished; do
  [ $((tries += 1)) -lt 120 ]
  sleep 5
done
git archive HEAD | remote 'tar x && make test'
