# An agent for `maas-agent simulate`. Paths are relative to this file.

# A directory of its own, so that no intent meant for the simulator can reach a real MAAS.
state_dir: state

maas:
  url: http://127.0.0.1:5240/MAAS
  api_key: sim:admin:secret # for a real key, use api_key_file or MAAS_API_KEY

# BMC logins that intents and inventories refer to by name.
credentials:
  factory:
    user: admin
    password: simulated # or password_file

callers:
  ci:
    max_machines: 3
    max_ttl: 4h
    # token_file: ci.token # lets the CI system connect by itself, to a NATS account of its own

policy_files: [policies.yaml]
