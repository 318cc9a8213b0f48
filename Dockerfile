# docker build -t maas-agent --build-arg VERSION=v1.2.3 .
ARG GO_IMAGE=golang:1.26
ARG BASE_IMAGE=scratch

FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/usr/local/bin/maas-agent ./cmd/maas-agent
RUN install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt \
 && install -D -m 644 deploy/container/agent.yaml /out/etc/maas-agent/agent.yaml \
 && install -D -m 644 deploy/container/policies.yaml /out/etc/maas-agent/policies/policies.yaml \
 && install -d -m 1777 /out/tmp \
 && install -d /out/var/lib /state

FROM $BASE_IMAGE
COPY --from=build /out/ /
COPY --from=build --chown=65532:65532 /state/ /var/lib/maas-agent/
USER 65532:65532
# As variables, so that `health` and `docker exec … maas-agent get` find the agent too.
ENV PATH=/usr/local/bin:/usr/bin:/bin MAAS_AGENT_CONFIG=/etc/maas-agent/agent.yaml STATE_DIRECTORY=/var/lib/maas-agent
VOLUME /var/lib/maas-agent
EXPOSE 4222 8480
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["maas-agent", "health"]
ENTRYPOINT ["maas-agent"]
CMD ["run"]
