# Every key is in docs/configuration.md. The files under secrets/ are the keys of the Secret "maas-agent".
# The NATS settings are variables in deployment.yaml.
maas:
  url: http://maas.example.com:5240/MAAS
  api_key_file: secrets/maas.key

http:
  listen: 0.0.0.0:8480
  token_file: secrets/http.token

secrets:
  key_file: secrets/secrets.key

log:
  format: json

policy_files: [policies/*.yaml]
