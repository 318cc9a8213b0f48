# Add to .gitlab-ci.yml. The runner needs maas-agent, and a way to NATS and the machines.
# Give the caller's token as the masked CI/CD variable MAAS_AGENT_NATS__TOKEN.
test-on-metal:
  tags: [lab]
  variables:
    NATS_URL: tls://maas-agent.example.com:4222
  script:
    - ./on-metal.sh
