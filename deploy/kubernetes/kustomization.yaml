# Two agents, a leader and a standby, on a NATS cluster that you run. docs/install.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: maas-agent

labels:
  - pairs: {app.kubernetes.io/name: maas-agent}
    includeSelectors: true

resources: [deployment.yaml, service.yaml, disruption-budget.yaml]

# Build the Dockerfile, push the image, and name it here.
images:
  - {name: maas-agent, newName: registry.example.com/maas-agent, newTag: v0.1.0}

configMapGenerator:
  # The name gets a hash, so a change restarts the pods: settings are read at start.
  - name: maas-agent
    files: [agent.yaml]
  # No hash: the running agents reload policies.
  - name: maas-agent-policies
    files: [policies.yaml]
    options: {disableNameSuffixHash: true}
