apiVersion: apps/v1
kind: Deployment
metadata:
  name: maas-agent
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: maas-agent}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: maas-agent}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: maas-agent}
      containers:
        - name: agent
          image: maas-agent
          env:
            # The pods must share one NATS: with the embedded server, each would lead.
            - name: NATS_URL
              valueFrom:
                secretKeyRef: {name: maas-agent, key: nats.url}
            - {name: MAAS_AGENT_NATS__REPLICAS, value: "3"}
            # Makes Go collect garbage harder before the memory limit is reached.
            - {name: GOMEMLIMIT, value: 1800MiB}
          ports:
            - {name: http, containerPort: 8480}
          # /healthz depends on neither NATS nor MAAS, so their outages restart nothing.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The leader is not ready while MAAS is unusable. The standby stays in the Service and takes intents.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/maas-agent/agent.yaml, subPath: agent.yaml, readOnly: true}
            - {name: policies, mountPath: /etc/maas-agent/policies, readOnly: true}
            - {name: secrets, mountPath: /etc/maas-agent/secrets, readOnly: true}
      volumes:
        - name: config
          configMap: {name: maas-agent}
        - name: policies
          configMap: {name: maas-agent-policies}
        - name: secrets
          secret: {secretName: maas-agent, defaultMode: 0440}
