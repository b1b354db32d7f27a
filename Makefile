# Run make as yourself: it calls sudo for the steps that need root. `make help` lists the targets.

PREFIX ?= /usr/local

BINARY := target/release/forkyard
IMAGE := target/images/default.tar
NODE := target/tools/node/bin/node
NODE_MODULES := node_modules/.package-lock.json
PYTHON := target/tools/python/bin/python
PYTHON_PACKAGES := target/tools/python/requirements.txt
MACHINE := target/slow/root.img

PACKAGES := btrfs-progs ca-certificates curl debian-archive-keyring gcc git iproute2 libc6-dev mmdebstrap \
	nftables socat
TEST_PACKAGES := crun e2fsprogs openssl podman procps runc shellcheck xz-utils
SLOW_PACKAGES := e2fsprogs qemu-system-x86

export PATH := $(CURDIR)/$(dir $(NODE)):$(PATH):/usr/sbin:/sbin

# What a step that runs as root keeps of the caller's environment.
KEPT := BENCH_FILES,FORKYARD_BIN,FORKYARD_EGRESS_ALLOW,E2E_DEBUG_BIN,E2E_ONLY,E2E_SEED,NODEJS_ORG_MIRROR,NODE_EXTRA_CA_CERTS,http_proxy,https_proxy,no_proxy
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=$(KEPT) env "PATH=$$PATH")

# Setting FORKYARD_BIN runs that binary instead of building one.
UNDER_TEST := $(if $(FORKYARD_BIN),,build) $(IMAGE) $(NODE_MODULES)

# apt and cargo each hold a lock, and the tests want the machine to themselves.
.NOTPARALLEL:
.PHONY: help demo setup packages build image install format lint test test-client test-slow bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]/ && NF == 2 { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: packages $(UNDER_TEST) ## Run an example through the official SDK on a temporary server
	@$(AS_ROOT) scripts/demo

setup: packages $(NODE_MODULES) $(PYTHON_PACKAGES) ## Install the missing system, npm and Python packages, and Node
	@scripts/install-packages $(TEST_PACKAGES)

build: packages ## Build target/release/forkyard
	cargo build --release --locked

image: $(IMAGE) ## Build the default image, target/images/default.tar

install: build ## Install the binary in PREFIX/bin (default: /usr/local/bin)
	@$(if $(shell mkdir -p "$(PREFIX)/bin" 2>/dev/null; test -w "$(PREFIX)/bin" && echo writable),,$(AS_ROOT)) \
		install -Dv $(BINARY) "$(PREFIX)/bin/forkyard"

format: $(NODE_MODULES) $(PYTHON_PACKAGES) ## Format the Rust, JavaScript and Python
	cargo fmt --all
	npm run --silent format
	$(PYTHON) -m ruff format

lint: setup ## Check formatting, lints and types
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- --deny warnings
	npm run --silent lint
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	git grep -lzE --untracked '^#!/bin/(ba)?sh$$' -- ':!*.*js' ':!*.rs' ':!*.md' | xargs -0 shellcheck

test: setup $(UNDER_TEST) test-client ## Run the unit, client and end-to-end tests
	cargo test --workspace --locked
	cargo build --locked
	@$(AS_ROOT) tests/run

test-client: setup ## Run only the Node client's tests
	@$(AS_ROOT) clients/node/test/run

test-slow: setup $(UNDER_TEST) $(MACHINE) ## Test in an emulated Debian 13, with systemd and cgroup v2
	@scripts/install-packages $(SLOW_PACKAGES)
	@$(AS_ROOT) tests/slow/run

bench: setup $(UNDER_TEST) ## Measure starts, live forks and diffs beside their peers
	@$(AS_ROOT) bench/run

packages:
	@scripts/install-packages $(PACKAGES)

$(NODE): | packages
	images/install-node target/tools/node

$(NODE_MODULES): package-lock.json | $(NODE)
	npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier

$(PYTHON_PACKAGES): tests/python/requirements.txt
	@scripts/install-packages python3-venv
	python3 -m venv --clear $(@D)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: --requirement $<
	cp $< $@

# The directories are made first so that they belong to the caller, who can then remove target/.
$(IMAGE): $(wildcard images/*) | packages
	@mkdir -p $(@D)
	@$(AS_ROOT) images/build $@

$(MACHINE): tests/slow/build-machine | packages
	@scripts/install-packages $(SLOW_PACKAGES)
	@mkdir -p $(@D)
	@$(AS_ROOT) tests/slow/build-machine $(@D)
