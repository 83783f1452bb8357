SHELL := bash

# scripts/deps puts here what Debian 12 has no recent package of.
export TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rdmatrace/tools
export PATH := $(TOOLS)/go/bin:$(PATH)

# Releases are built so. With one set of flags, every target shares what Go has compiled.
export GOFLAGS := -trimpath $(shell go env GOFLAGS 2>/dev/null)

export LINT_VERSION := 2.12.2
LINT := $(TOOLS)/golangci-lint-$(LINT_VERSION)/bin/golangci-lint

# These select guest cases, as in: make test-guest RUN=ConnectX/5.10/causes
RUN := .
SKIP :=

BENCH := go test -run='^$$' -benchtime=1x -timeout=60m

PREFIX ?= /usr/local

.PHONY: build install uninstall dist generate test test-unit test-guest test-newest bench lint portable demo clean
.NOTPARALLEL:

build:
	@scripts/deps build
	go build -o bin/rdmatrace ./cmd/rdmatrace

install: build
	scripts/install bin/rdmatrace '$(DESTDIR)$(PREFIX)' '$(PREFIX)'

uninstall:
	scripts/install --remove '$(DESTDIR)$(PREFIX)'

dist:
	@scripts/deps dist
	rm -rf dist
	scripts/dist dist

# Compiles bpf/ into the objects that are committed under tracer/.
generate:
	@scripts/deps generate
	go generate ./tracer/...

test: test-unit test-guest

test-unit:
	@scripts/deps test
	go test -race $$(go list ./... | grep -v '/test$$')

test-guest:
	@scripts/deps test
	go test -v -count=1 -timeout=60m -run='$(value RUN)' -skip='$(value SKIP)' ./test

# That kernel moves, so CI leaves it out.
test-newest:
	@scripts/deps test
	go test -v -count=1 -timeout=60m -run='$(value RUN)' -skip='Install|Packages' ./test -newest

# docs/performance.md explains the figures.
bench:
	@scripts/deps bench
	$(BENCH) -bench='Recording|Footprint|Calls|ConnectX|Queues|Watch|Storage|Link' ./test
	$(BENCH) -bench=Report ./cmd/rdmatrace
	$(BENCH) -bench=MillionStalls ./cmd/rdmatrace
	$(BENCH) -bench=Merge ./cmd/rdmatrace
	$(BENCH) -bench=Straggler ./cmd/rdmatrace
	$(BENCH) -bench=Growth ./cmd/rdmatrace
	$(BENCH) -bench=Page ./internal/present/html
	$(BENCH) -bench=Each ./internal/analyse/merge
	go test -run='^$$' -bench=. ./trace

lint:
	@scripts/deps lint
	! gofmt -l . | grep .
	go vet ./...
	$(LINT) run
	CGO_CFLAGS='-O2 -Wall -Werror' go build $$(go list -f '{{if .CgoFiles}}{{.ImportPath}}{{end}}' ./...)
	for source in test/programs/*.c; do cc -O1 -Wall -Werror -c -o /dev/null $$source || exit; done

# Traces must open on machines that cannot record them.
portable:
	@scripts/deps build
	for target in linux/arm64 darwin/arm64 windows/amd64; do \
		CGO_ENABLED=0 GOOS=$${target%/*} GOARCH=$${target#*/} go build ./... || exit; \
	done

demo: build
	@scripts/deps lab
	@scripts/demo

clean:
	rm -rf bin demo dist
