#!/bin/sh
# Builds the agent with the C library linked in, where `cargo build` would put it. Arguments go to cargo,
# and RUSTC_ARGS to the last run of rustc.
set -eu
cd "$(dirname "$0")/.."

# Only the last step, the link, differs from an ordinary build.
# shellcheck disable=SC2086 # One word for each argument.
exec cargo rustc --locked --bin kube-node-agent "$@" -- ${RUSTC_ARGS:-} \
    -C target-feature=+crt-static -C link-arg=-fPIE -C link-arg="$PWD/packaging/static/lookups.c"
