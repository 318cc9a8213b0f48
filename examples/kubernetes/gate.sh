#!/bin/sh
# Answers both gates of `maas-agent apply`, with kubectl 1.31 or later. To try it with no cluster, set KUBECTL=echo.
set -eu
kubectl=${KUBECTL:-kubectl}

case $MAAS_GATE in
drain)
  # A rollout that is taken up again may come to a node that is gone already.
  node=$("$kubectl" get node "$MAAS_HOSTNAME" --ignore-not-found --output name)
  [ -n "$node" ] || exit 0
  "$kubectl" drain "$MAAS_HOSTNAME" --ignore-daemonsets --delete-emptydir-data --timeout 20m
  # The new installation joins as a new node.
  "$kubectl" delete node "$MAAS_HOSTNAME"
  ;;
ready)
  "$kubectl" wait "node/$MAAS_HOSTNAME" --for create --timeout 10m
  "$kubectl" wait "node/$MAAS_HOSTNAME" --for condition=Ready --timeout 10m
  ;;
esac
