# `make help` lists the targets. Only Go is needed: each tool is built under bin/ at first use.

GOLANGCI_LINT := bin/tools/golangci-lint-v2.15.0/golangci-lint
GOVULNCHECK   := bin/tools/govulncheck-v1.11.0/govulncheck
NATS          := bin/tools/nats-v0.5.0/nats
NFPM          := bin/tools/nfpm-v2.48.0/nfpm

$(GOLANGCI_LINT): TOOL := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(GOVULNCHECK):   TOOL := golang.org/x/vuln/cmd/govulncheck
$(NATS):          TOOL := github.com/nats-io/natscli/nats
$(NFPM):          TOOL := github.com/goreleaser/nfpm/v2/cmd/nfpm

# Paths are left out of everything, so that builds, tests and tools share one build cache.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath
# Property tests get the same inputs in each run. RAPID_SEED=0 draws new ones, and RAPID_CHECKS says how many.
export RAPID_SEED ?= 1

# The race detector makes whole-site tests eight times slower. So it gets the packages that share memory
# between goroutines, and two of the whole-site suites.
RACED ?= ./agent ./api ./cmd/... $(addprefix ./internal/,bus engine maas queue scheduler store web) ./test/life ./test/testing
# Without VERSION, Go takes the version from git.
VERSION ?=

.DEFAULT_GOAL := build
.PHONY: build test test-race test-browser lint bench soak dist generate vuln clean help

build: ## Build bin/maas-agent
	CGO_ENABLED=0 go build -ldflags '-X main.version=$(VERSION)' -o bin/maas-agent ./cmd/maas-agent

# -count=1, since the test cache cannot see the sources of the binary that some tests build.
test: $(NATS) ## Run the tests
	MAAS_AGENT_TEST_NATS='$(CURDIR)/$(NATS)' go test -count=1 -timeout 20m ./...

test-race: ## Run the packages in RACED with the race detector, which needs a C compiler
	go test -race -count=1 -timeout 0 $(RACED)

test-browser: ## Test the dashboard in Chromium
	go test -count=1 -tags browser -parallel 4 -run Browser ./internal/web

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint, on tests too
	go vet -tags browser ./...
	$(GOLANGCI_LINT) run

bench: ## Measure the figures of docs/performance.md; MAAS=URL adds the job on a MAAS with faked servers, and PROVIDERS=DIR Terraform's
	go test ./test/bench -run '^$$' -bench . -benchtime 1x -timeout 1h $(if $(MAAS),-maas='$(MAAS)') $(if $(PROVIDERS),-providers='$(abspath $(PROVIDERS))')
	go test -p 1 ./internal/scheduler ./internal/inventory ./cmd/maas-agent ./internal/web ./test/e2e -run '^$$' -bench . -benchtime 3x

soak: ## Send 10,000 intents through random faults; SEED=N is the first round's seed
	go test ./test/promises -count=1 -timeout 0 -run TestSoak -soak=10000 $(if $(SEED),-seed=$(SEED))

dist: $(NFPM) ## Build Linux archives, .debs and checksums in dist/; VERSION=v1.2.3 names them
	VERSION='$(VERSION)' deploy/package/build.sh $(NFPM)

generate: ## Write schemas/ and the manual's reference tables from the Go types
	go generate ./...

vuln: $(GOVULNCHECK) ## Look for known vulnerabilities
	$(GOVULNCHECK) ./...

clean: ## Remove bin/ and dist/
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# A tool's directory ends in its version, so a new pin above builds it again.
$(GOLANGCI_LINT) $(GOVULNCHECK) $(NATS) $(NFPM):
	GOBIN='$(CURDIR)/$(@D)' go install $(TOOL)@$(lastword $(subst -, ,$(@D)))
