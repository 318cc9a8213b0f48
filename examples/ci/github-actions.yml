# Copy to .github/workflows/. The runner needs maas-agent, and a way to NATS and the machines.
name: Test on bare metal
on: push
jobs:
  test:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: ./on-metal.sh
        env:
          NATS_URL: tls://maas-agent.example.com:4222
          MAAS_AGENT_NATS__TOKEN: ${{ secrets.MAAS_AGENT_CI_TOKEN }}
