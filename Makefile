.PHONY: build build-agent build-tests package setup setup-vm setup-firewalls setup-aws test lint check demo soak bench upgrade fuzz

# Most of a test's time is spent waiting, so more run at once than there are cores. Many more are slower, as an idle
# control plane takes processor time too.
TEST_THREADS ?= 7
# An emulated guest keeps a core busy, and its timers do not wait for it. So those tests have the machine to themselves.
GUEST_THREADS ?= 3
# Tests that need real root, for a kubelet or systemd, are marked as ignored.
ROOT_TESTS := $(if $(filter 0,$(shell id -u)),--include-ignored)

TARGET_DIR = $(or $(CARGO_TARGET_DIR),target)

build:
	scripts/build-static.sh --release

# TARGET is a Rust target for another architecture. BINARY is an agent that is already built.
FORMATS ?= deb rpm tar oci

package: $(if $(filter rpm,$(FORMATS)),tools-rpm) $(if $(filter oci,$(FORMATS)),$(if $(IMAGE_ROOT),,tools-image))
	$(if $(BINARY),,scripts/build-static.sh --release $(TARGET:%=--target %))
	$(if $(TARGET),cargo build --locked)
	$(if $(TARGET),NATIVE=$(TARGET_DIR)/debug/kube-node-agent) scripts/package.sh $(or $(BINARY),$(TARGET_DIR)/$(TARGET:%=%/)release/kube-node-agent) $(or $(OUTPUT),$(TARGET_DIR)/packages) $(FORMATS)

# Debian's packages for a target. One apt runs at a time, and the compiler comes first.
tools-%:
	@scripts/setup-packages.sh $*

tools-test: tools-check

setup: setup-test setup-vm setup-firewalls setup-aws

setup-vm: tools-test
	@scripts/setup-vm.sh

setup-aws: tools-test
	@scripts/setup-aws.sh

setup-firewalls:
	@scripts/setup-firewalls.sh

setup-%: tools-%
	@scripts/setup-kubernetes.sh

# The black-box tests get the agent that the packages hold. Many control planes share the cores, and each wastes less
# time with one thread.
TEST = GOMAXPROCS=1 LAB_AGENT=$(TARGET_DIR)/release/kube-node-agent cargo test --locked --no-fail-fast

build-agent: tools-check
	$(MAKE) build

build-tests: tools-check
	$(TEST) --lib --test cluster --no-run

test:
	$(MAKE) --jobs setup build-agent build-tests
	$(TEST) --lib --test cluster -- --test-threads=$(TEST_THREADS) $(ROOT_TESTS) --skip vm::
	$(TEST) --test cluster -- --test-threads=$(GUEST_THREADS) $(ROOT_TESTS) vm::

check: lint
	cargo test --locked --lib

lint: tools-check
	cargo fmt --check
	cargo check --locked
	cargo clippy --locked --all-targets -- -D warnings
	grep -rlE '^#! ?/(usr/)?bin/(env )?(ba)?sh' .ci packaging scripts systemd tests | xargs shellcheck

demo: setup-demo
	cargo build --locked --bins --example demo
	@cargo run --locked --quiet --example demo

# The agent is the release build; the program that drives it need not be.
WITH_RELEASE = LAB_AGENT=$(TARGET_DIR)/release/kube-node-agent cargo run --locked --example
FAULTS ?= 1000
ENCRYPTED_FAULTS ?= 100
SEED ?= 1
NODES ?= 50 5000

soak: setup-soak setup-firewalls setup-vm build
	$(WITH_RELEASE) soak -- $(FAULTS) $(SEED)
	$(WITH_RELEASE) soak -- $(ENCRYPTED_FAULTS) $(SEED) encrypted

bench: setup-bench setup-vm build
	$(WITH_RELEASE) bench -- $(NODES)
	$(WITH_RELEASE) bench -- pods
	$(WITH_RELEASE) bench -- worker
	$(WITH_RELEASE) bench -- fleet
	$(WITH_RELEASE) bench -- edit
	$(WITH_RELEASE) bench -- growth
	$(WITH_RELEASE) bench -- churn
	$(WITH_RELEASE) bench -- allocator
	$(WITH_RELEASE) bench -- set-ups
	$(WITH_RELEASE) bench -- encryption

# RELEASED is the binary of an earlier release.
upgrade: setup-test build
	$(WITH_RELEASE) upgrade -- $(RELEASED) standalone
	$(WITH_RELEASE) upgrade -- $(RELEASED) workers
	$(WITH_RELEASE) upgrade -- $(RELEASED) kubelet

FUZZ_SECONDS ?= 300

fuzz:
	tests/fuzz/run.sh $(FUZZ_SECONDS)
