#!/bin/sh
# Installs the Debian packages that a make target needs, when any is missing.
# Usage: setup-packages.sh check|rpm|image|demo|soak|bench|test
set -eu

# PACKAGE:PROOF, where PROOF is a program or a file that the package brings.
demo="iproute2:ip iputils-ping:ping curl:curl util-linux:setpriv hostname:hostname gcc:cc nftables:nft"
soak="$demo iptables:iptables"
pods="containerd:containerd runc:runc containernetworking-plugins:/usr/lib/cni/bridge
      busybox-static:/usr/share/doc/busybox-static iptables:iptables"
workers="systemd:systemd-analyze systemd-container:systemd-nspawn procps:sysctl"
case ${1:-} in
check) wanted="gcc:cc iproute2:ip shellcheck:shellcheck" ;;
rpm) wanted="rpm:rpmbuild" ;;
image) wanted="nftables:nft iptables:iptables netbase:/etc/protocols ca-certificates:/usr/share/ca-certificates/mozilla" ;;
# Only root's demo has kubelets.
demo) wanted="$demo $([ "$(id -u)" != 0 ] || echo "$pods")" ;;
soak) wanted=$soak ;;
bench) wanted="$soak $pods $workers strace:strace" ;;
test)
    wanted="$soak $pods $workers strace:strace kmod:depmod xz-utils:xz
            lintian:lintian rpm:rpmbuild ethtool:ethtool radvd:radvd conntrack:conntrack openssl:openssl man-db:man
            python3-venv:/usr/share/doc/python3-venv socat:socat wireguard-tools:wg skopeo:skopeo netbase:/etc/protocols ca-certificates:/usr/share/ca-certificates/mozilla"
    ;;
*)
    echo "usage: $0 check|rpm|image|demo|soak|bench|test" >&2
    exit 2
    ;;
esac

PATH=$PATH:/usr/sbin:/sbin
set --
for entry in $wanted; do
    proof=${entry#*:}
    command -v "$proof" >/dev/null || [ -e "$proof" ] || set -- "$@" "${entry%%:*}"
done
[ $# -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "setup: install your distribution's equivalents of these Debian packages: $*" >&2
    exit 1
fi
as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}
echo "Installing $*"
as_root apt-get update
as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
