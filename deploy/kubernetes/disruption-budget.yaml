apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: maas-agent
spec:
  maxUnavailable: 1
  # A leader that is waiting for MAAS must not hold up the drain of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: maas-agent}
