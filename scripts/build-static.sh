#!/bin/sh
# Builds the agent with the C library linked in, where `cargo build` would put it. Arguments go to cargo.
set -eu
cd "$(dirname "$0")/.."

# Only the last step, the link, differs from an ordinary build.
exec cargo rustc --locked --bin kube-node-agent "$@" -- \
    -C target-feature=+crt-static -C link-arg=-fPIE \
    -C link-arg="$PWD/packaging/static/lookups.c" -C link-arg="$PWD/packaging/static/malloc.c"
