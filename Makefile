# Run make as yourself: it calls sudo for the steps that need root. `make help` lists the targets.

PREFIX ?= /usr/local
RELEASE_KEY ?= $(HOME)/.config/forkyard/release-key

BINARY := target/release/forkyard
IMAGE := target/images/default.tar
KITS := target/engines
NODE := target/tools/node/bin/node
NODE_MODULES := node_modules/.package-lock.json
XTERM := dashboard/xterm
# Each agent needs its own version of the AI SDK.
AGENT_MODULES := $(foreach agent,claude-code pi,tests/agents/$(agent)/$(NODE_MODULES))
PYTHON := target/tools/python/bin/python
PYTHON_PACKAGES := target/tools/python/requirements.txt
CARGO_DENY := target/tools/cargo-deny/bin/cargo-deny
SEAWEEDFS := target/tools/seaweedfs/bin/weed
MACHINE := target/slow/root.img
# A crate that a build script compiles, so that cargo does not know it.
PRELOAD := crates/linux/preload/lib.rs
RESULTS := target/bench
# The project that a benchmark installs, with npm's cache of all that it needs.
VITE_APP := target/tools/vite-app/.npmrc

PACKAGES := btrfs-progs ca-certificates curl debian-archive-keyring gcc git iproute2 libc6-dev mmdebstrap \
	nftables socat
TEST_PACKAGES := bubblewrap buildah bzip2 chromium crun docker-registry e2fsprogs libcap2-bin libfaketime openssl podman \
	postgresql procps runc sqlite3 strace xz-utils
DIST_PACKAGES := dpkg-dev jq openssh-client
SLOW_PACKAGES := e2fsprogs qemu-system-x86

# The end-to-end files that also run on a cluster. The others look into a single server, or take long.
ON_A_CLUSTER := sdk commands events fork idempotency lifecycle live-fork mcp node-client official-cli \
	preview-links previews quotas resume snapshot-races snapshots stdin update
# The cluster's tests that CI runs: placement and relaying, layers, the loss of a node, and pauses and memory.
CLUSTER_CORE := routing layers loss sleep
# It leaves out those that wait for an outage of PostgreSQL or S3 to end.
CLUSTER_CORE_SKIP := is away

export PATH := $(CURDIR)/$(dir $(NODE)):$(PATH):/usr/sbin:/sbin

# What a step that runs as root keeps of the caller's environment.
KEPT := BENCH_FILES,BENCH_ONLY,BENCH_WORK,FORKYARD_BIN,FORKYARD_EGRESS_ALLOW,E2E_DEBUG_BIN,E2E_LANES,E2E_ONLY,E2E_SEED,E2E_SKIP,NODEJS_ORG_MIRROR,NODE_EXTRA_CA_CERTS,http_proxy,https_proxy,no_proxy
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=$(KEPT) env "PATH=$$PATH")

# Setting FORKYARD_BIN runs that binary instead of building one.
BUILD := $(if $(FORKYARD_BIN),,build)
UNDER_TEST := $(BUILD) $(IMAGE) $(NODE_MODULES)

# apt and cargo each hold a lock, and the tests want the machine to themselves.
.NOTPARALLEL:
.PHONY: help demo setup packages crates check-tools test-tools build build-tests image install dist release format \
	client-types check check-portable lint clippy test test-unit test-client test-slow test-installed test-machine test-kvm \
	test-microvm test-chromium test-cluster test-cluster-core bench bench-short bench-report fuzz

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]/ && NF == 2 { printf "make %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: packages $(UNDER_TEST) ## Run an example through the official SDK on a temporary server
	@$(AS_ROOT) scripts/demo

setup: check-tools test-tools ## Install Node, and the missing crates and system, npm and Python packages

build: packages $(XTERM) ## Build target/release/forkyard
	cargo build --release --locked --package forkyard

image: $(IMAGE) ## Build the default image, target/images/default.tar

install: build ## Install the binary in PREFIX/bin (default: /usr/local/bin)
	@$(if $(shell mkdir -p "$(PREFIX)/bin" 2>/dev/null; test -w "$(PREFIX)/bin" && echo writable),,$(AS_ROOT)) \
		install -Dv $(BINARY) "$(PREFIX)/bin/forkyard"

dist: $(BUILD) $(NODE_MODULES) $(PYTHON_PACKAGES) ## Write the packages, SBOM and checksums to target/dist
	@scripts/install-packages $(DIST_PACKAGES)
	@scripts/dist "$(or $(FORKYARD_BIN),$(BINARY))"

release: $(RELEASE_KEY) dist ## The same, signed with the SSH key in the file RELEASE_KEY
	@scripts/sign "$<" target/dist

format: $(NODE_MODULES) $(PYTHON_PACKAGES) ## Format the Rust, JavaScript and Python
	cargo fmt --all
	rustfmt --edition 2024 $(PRELOAD)
	cargo fmt --manifest-path fuzz/Cargo.toml
	npm run --silent format
	$(PYTHON) -m ruff format

client-types: $(NODE_MODULES) $(PYTHON_PACKAGES) ## Generate the clients' record types from docs/openapi.json
	$(NODE) scripts/client-types/main.mjs

check: lint test-unit ## Run the lints and the unit tests; after `make setup`, without root or network

check-portable: packages crates ## Lint the client commands for macOS and Windows, without running them
	scripts/check-portable

lint: check-tools clippy ## Check formatting, lints, types, generated files, and the crates' licences
	cargo fmt --all --check
	rustfmt --edition 2024 --check $(PRELOAD)
	$(CARGO_DENY) --locked --offline check licenses bans sources
	$(NODE) scripts/client-types/main.mjs --check
	npm run --silent lint
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	git grep -lzE --untracked '^#!/bin/(ba)?sh$$' -- ':!*.*js' ':!*.rs' ':!*.md' | xargs -0 shellcheck

test: test-tools $(UNDER_TEST) $(KITS)/gvisor build-tests dist test-unit test-client ## Run the unit, client and end-to-end tests
	@$(AS_ROOT) tests/run

test-unit: packages $(XTERM) ## Run only the unit tests
	@scripts/install-packages postgresql
	cargo test --workspace --locked

test-client: test-tools ## Run only the Node client's tests
	@$(AS_ROOT) clients/node/test/run

test-slow: test-installed test-machine test-kvm test-microvm test-chromium test-cluster test-chart test-kubelet ## Run every other test-* suite

test-installed: build dist $(NODE_MODULES) ## Build the image with the .deb and with a `cargo install --git`
	scripts/install-commit .
	@$(AS_ROOT) tests/run tests/slow/installed.online.test.mjs

test-machine: test-tools $(UNDER_TEST) $(KITS)/gvisor dist $(MACHINE) ## Test the .deb in an emulated Debian 13, with reboots and a power cut
	@scripts/install-packages $(SLOW_PACKAGES)
	@$(AS_ROOT) tests/slow/run

test-kvm: test-tools $(UNDER_TEST) $(KITS)/gvisor $(KITS)/microvm dist $(MACHINE) ## Test the microvm engine on that emulated machine's own KVM
	@scripts/install-packages $(SLOW_PACKAGES)
	@$(AS_ROOT) tests/slow/run tests/slow/kvm.test.mjs

test-microvm: test-tools $(UNDER_TEST) $(KITS)/gvisor $(KITS)/microvm ## Test the microvm engine under emulation
	@$(AS_ROOT) tests/run tests/slow/engine-microvm.test.mjs tests/slow/microvm*.test.mjs

test-chromium: $(UNDER_TEST) ## Install Chromium in a container, and take a screenshot
	@$(AS_ROOT) tests/run tests/slow/chromium.online.test.mjs

test-cluster: test-tools $(UNDER_TEST) $(KITS)/gvisor build-tests $(SEAWEEDFS) ## Test three nodes on PostgreSQL and S3
	@scripts/install-packages busybox-static
	@$(AS_ROOT) env E2E_CLUSTER=1 tests/run tests/cluster/*.test.mjs tests/fixtures/cluster.test.mjs \
		$(ON_A_CLUSTER:%=tests/e2e/%.test.mjs)

test-cluster-core: test-tools $(UNDER_TEST) $(KITS)/gvisor $(SEAWEEDFS) ## Run the part of test-cluster that CI runs
	@scripts/install-packages busybox-static
	@$(AS_ROOT) env E2E_CLUSTER=1 E2E_SKIP='$(CLUSTER_CORE_SKIP)' tests/run $(CLUSTER_CORE:%=tests/cluster/%.test.mjs)

bench: test-tools $(UNDER_TEST) $(KITS)/gvisor $(SEAWEEDFS) $(VITE_APP) | $(RESULTS) ## Measure every row of docs/performance.md beside its peer
	@$(AS_ROOT) bench/run

bench-short: test-tools $(UNDER_TEST) $(KITS)/gvisor $(SEAWEEDFS) $(VITE_APP) | $(RESULTS) ## Run every row once at a tiny size, to see that it works
	@$(AS_ROOT) bench/run --short

bench-report: $(NODE) ## Draw docs/performance.svg and print the tables, from the last `make bench`
	@$(NODE) bench/report/main.mjs

fuzz: ## Fuzz each parser that a guest can reach, for FUZZ_SECONDS (default: 30)
	@scripts/install-packages g++
	fuzz/run

packages:
	@scripts/install-packages $(PACKAGES)

# These use the network only for what is missing. The fuzz targets have no lockfile of their own.
crates:
	cargo fetch --locked
	cp Cargo.lock fuzz/
	cd fuzz && { cargo fetch --offline 2>/dev/null || cargo fetch; }

check-tools: packages crates $(XTERM) $(PYTHON_PACKAGES) $(CARGO_DENY)
	@scripts/install-packages shellcheck

test-tools: packages $(NODE_MODULES) $(AGENT_MODULES) $(PYTHON_PACKAGES)
	@scripts/install-packages $(TEST_PACKAGES) $(DIST_PACKAGES)

clippy: packages crates
	cargo clippy --workspace --all-targets --all-features --locked -- --deny warnings
	clippy-driver $(PRELOAD) --edition 2024 --crate-type cdylib -C panic=abort --emit metadata --out-dir target \
		--deny warnings --deny clippy::undocumented_unsafe_blocks
	fuzz/check

# The unit tests and the debug binary, in one call so that their dependencies have the same features.
build-tests: packages $(XTERM)
	cargo build --workspace --all-targets --locked

$(RELEASE_KEY):
	@echo "There is no key at $@. Name yours with RELEASE_KEY=FILE, or make one:" >&2
	@echo "  mkdir -p $(@D) && ssh-keygen -t ed25519 -C forkyard -f $@" >&2
	@exit 1

$(CARGO_DENY): | packages
	scripts/install-cargo-deny target/tools/cargo-deny

$(SEAWEEDFS):
	scripts/install-conda target/tools/seaweedfs seaweedfs=4.18

$(NODE): | packages
	images/install-node target/tools/node

$(NODE_MODULES): package-lock.json | $(NODE)
	npm ci --ignore-scripts --no-audit --no-fund

# The server embeds whatever is in dashboard/.
$(XTERM): $(NODE_MODULES)
	install -D --mode 644 --target-directory $@ \
		$(addprefix node_modules/@xterm/,xterm/lib/xterm.js xterm/css/xterm.css addon-fit/lib/addon-fit.js)
	@touch $@

$(PYTHON_PACKAGES): tests/python/requirements.txt
	@scripts/install-packages python3-venv
	python3 -m venv --clear $(@D)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: --requirement $<
	cp $< $@

$(AGENT_MODULES): %/$(NODE_MODULES): %/package-lock.json | $(NODE)
	npm ci --prefix $* --ignore-scripts --no-audit --no-fund --no-update-notifier

# The cache is keyed by registry, so the last step notes which one filled it.
$(VITE_APP): $(wildcard bench/vite-app/*.json) | $(NODE)
	rm -rf $(@D)
	install -D --mode 644 --target-directory $(@D) $^
	npm ci --prefix $(@D) --cache $(CURDIR)/$(@D)/cache --ignore-scripts --no-audit --no-fund --no-update-notifier
	rm -r $(@D)/node_modules
	{ cat bench/vite-app/.npmrc; echo "registry=$$(npm config get registry)"; } >$@

# The directories are made first so that they belong to the caller, who can then remove target/.
$(RESULTS):
	@mkdir -p $@

$(IMAGE): $(wildcard images/*) | packages
	@mkdir -p $(@D)
	@$(AS_ROOT) images/build $@

# The server refuses kits in a directory that is not root's. The tests take Debian's gVisor, which changes seldom.
$(KITS)/%: engines/% engines/build | packages
	@mkdir -p target
	@$(AS_ROOT) engines/build $* $(@D) $(if $(filter gvisor,$*),--debian)

$(MACHINE): tests/slow/build-machine | packages
	@scripts/install-packages $(SLOW_PACKAGES)
	@mkdir -p $(@D)
	@$(AS_ROOT) tests/slow/build-machine $(@D)

include tests/kubernetes/targets.mk
