.PHONY: build setup test lint

# Most of a test's time is spent waiting, so more run at once than there are cores.
TEST_THREADS ?= 4
# Tests that need real root, for a kubelet or systemd, are marked as ignored.
ROOT_TESTS := $(if $(filter 0,$(shell id -u)),--include-ignored)

build:
	cargo build --locked --release

setup: setup-test

setup-%:
	@scripts/setup-packages.sh $*
	@scripts/setup-kubernetes.sh

test: setup-test
	cargo test --locked --no-fail-fast -- --test-threads=$(TEST_THREADS) $(ROOT_TESTS)

lint:
	@scripts/setup-packages.sh test
	cargo fmt --check
	cargo check --locked
	cargo clippy --locked --all-targets -- -D warnings
	grep -rlE '^#! ?/(usr/)?bin/(env )?(ba)?sh' .ci packaging scripts systemd tests | xargs shellcheck
