# MAAS's URL and the secrets come from ../.env. Every key is in docs/configuration.md.
http:
  listen: 0.0.0.0:8480

# The NATS account of this caller is in ../../nats/accounts.conf.
callers:
  ci: {max_machines: 4, max_ttl: 4h}

# These are reloaded when they change. See docs/policies.md.
policies: []
