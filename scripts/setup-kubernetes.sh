#!/bin/sh
# Puts etcd and the Kubernetes programs where the lab looks for them.
# Usage: setup-kubernetes.sh [micromamba|conda|download]    (default: the first that exists)
set -eu

kubernetes=1.34.3
etcd=3.4.16
programs="kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl kubeadm"
kubernetes_releases=${KUBERNETES_RELEASES:-https://dl.k8s.io/release}
etcd_releases=${ETCD_RELEASES:-https://github.com/etcd-io/etcd/releases/download}
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/kube-node-agent/kubernetes-$kubernetes

fail() {
    echo "setup: $*" >&2
    exit 1
}

missing_from() {
    for program in etcd $programs; do
        [ -x "$1/$program" ] || printf ' %s' "$program"
    done
}

# fetch URL CHECKSUM: leaves the verified file at $partial/download.
fetch() {
    echo "Downloading $1"
    curl --fail --location --retry 3 --progress-bar --output "$partial/download" "$1"
    [ "$(sha256sum <"$partial/download" | cut -d ' ' -f 1)" = "$2" ] ||
        fail "$1 does not match its published checksum; run this again, or set K8S_BIN"
}

download() {
    case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) fail "no download for $(uname -m); set K8S_BIN to a folder with etcd $programs" ;;
    esac
    mkdir -p "$prefix/bin"
    partial=$(mktemp -d "$prefix/partial.XXXXXX")
    trap 'rm -rf "$partial"' EXIT
    for program in $(missing_from "$prefix/bin"); do
        if [ "$program" = etcd ]; then
            name=etcd-v$etcd-linux-$arch
            sums=$(curl -fsSL --retry 3 "$etcd_releases/v$etcd/SHA256SUMS")
            fetch "$etcd_releases/v$etcd/$name.tar.gz" "$(echo "$sums" | grep -F "$name.tar.gz" | cut -d ' ' -f 1)"
            tar -xzOf "$partial/download" "$name/etcd" >"$partial/program"
        else
            url=$kubernetes_releases/v$kubernetes/bin/linux/$arch/$program
            sum=$(curl -fsSL --retry 3 "$url.sha256")
            fetch "$url" "$sum"
            mv "$partial/download" "$partial/program"
        fi
        chmod +x "$partial/program"
        mv "$partial/program" "$prefix/bin/$program"
    done
}

if [ -n "${K8S_BIN:-}" ]; then
    [ -z "$(missing_from "$K8S_BIN")" ] || fail "K8S_BIN=$K8S_BIN lacks$(missing_from "$K8S_BIN")"
    exit 0
fi
[ -n "$(missing_from "$prefix/bin")" ] || exit 0

source=${1:-$(command -v micromamba || command -v conda || echo download)}
if [ "$source" = download ]; then
    download
else
    echo "Installing Kubernetes $kubernetes and etcd $etcd from conda-forge into $prefix"
    # Neither program creates an environment over the remains of an interrupted run.
    rm -rf "$prefix"
    "$source" create --yes --prefix "$prefix" --override-channels --channel conda-forge \
        "kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" "etcd=$etcd" ||
        fail "conda-forge failed; '$0 download' takes the official releases instead"
fi
[ -z "$(missing_from "$prefix/bin")" ] || fail "$prefix/bin still lacks$(missing_from "$prefix/bin")"
