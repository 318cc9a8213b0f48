# The dashboard, hooks and HTTP API. Either agent answers them all.
apiVersion: v1
kind: Service
metadata:
  name: maas-agent
spec:
  selector: {app.kubernetes.io/name: maas-agent}
  ports:
    - {name: http, port: 8480, targetPort: http}
