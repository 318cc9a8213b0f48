# The agent with a NATS server of its own. Copy env.example to .env, fill it in, and run: docker compose up -d
name: maas-agent

services:
  agent:
    image: maas-agent:local
    build: ../..
    restart: unless-stopped
    depends_on: [nats]
    environment:
      MAAS_API_URL: ${MAAS_API_URL:?set it in .env}
      MAAS_API_KEY: ${MAAS_API_KEY:?set it in .env}
      NATS_URL: nats://agent:${MAAS_NATS_PASSWORD:?set it in .env}@nats:4222
      MAAS_AGENT_HTTP__TOKEN: ${HTTP_TOKEN:?set it in .env}
      MAAS_AGENT_SECRETS__KEY: ${SECRETS_KEY:?set it in .env}
    volumes:
      # The directory, since a mounted file misses an edit that is saved by renaming.
      - ./config:/etc/maas-agent:ro
    ports: ["127.0.0.1:8480:8480"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s

  nats:
    image: nats:2.15
    command: [--config, /etc/nats/server.conf]
    restart: unless-stopped
    # NATS reads a variable as config text. The inner quotes keep a value such as 12ab from being a number.
    environment:
      MAAS_NATS_PASSWORD: '"${MAAS_NATS_PASSWORD:?set it in .env}"'
      CI_NATS_PASSWORD: '"${CI_NATS_PASSWORD:?set it in .env}"'
      JETSTREAM_KEY: '"${JETSTREAM_KEY:?set it in .env}"'
    volumes:
      - ../nats:/etc/nats:ro
      - nats:/var/lib/nats
    # Turn on TLS in ../nats/server.conf before you publish this beyond loopback.
    ports: ["127.0.0.1:4222:4222"]
    security_opt: ["no-new-privileges:true"]

volumes:
  # All that the agent knows. `docker compose down --volumes` makes it forget the machines that it holds.
  nats:
