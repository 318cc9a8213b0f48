# maas-agent. Every key is in /usr/share/doc/maas-intent-agent/docs/configuration.md.
# Paths are relative to this file. Policies are reloaded when they change; for the rest:
#   sudo maas-intent-agent check --config /etc/maas-intent-agent/agent.yaml
#   sudo systemctl restart maas-intent-agent

# Both are required. `sudo maas apikey --username NAME` on the MAAS host prints an admin's key.
maas:
  #url: http://maas.example.com:5240/MAAS
  #api_key_file: maas.key
  # For a MAAS with a certificate from a private authority.
  #ca_cert: maas-ca.pem

# The name in subjects: maas.SITE.intent.KIND. Choose it before the first start.
site: default

# The embedded NATS server's data, and the token that the command line uses. Back it up.
state_dir: /var/lib/maas-intent-agent

nats:
  # Set the certificate before you listen on more than loopback.
  listen: 127.0.0.1:4222
  #tls_cert: agent.crt
  #tls_key: agent.key
  # To use your own NATS in place of the embedded server.
  #url: nats://nats.example.com:4222
  #creds: agent.creds

# The dashboard, metrics, hooks and HTTP API. Without a token it is read-only, and only from this host.
http:
  listen: 127.0.0.1:8480
  #token_file: http.token
  # How deployed machines reach the agent, for wait_for: cloud-init.
  #public_url: http://agent.example.com:8480

# The most machines that boot at once. The rest queue.
limits:
  commissioning: 50
  deploying: 50

# Without this key, whoever has a copy of state_dir can read the passwords in it.
#secrets:
#  key_file: secrets.key

# BMC logins that intents and inventories refer to by name.
#credentials:
#  rack-12: {user: admin, password_file: rack-12.password}

# Other systems that may ask for machines, each within its own limits.
#callers:
#  ci: {token_file: ci.token, max_machines: 8, max_ttl: 4h}

policy_files: [policies/*.yaml]
