#!/bin/sh
# Unpacks Debian's kernel and qemu where the lab looks for them. Installs nothing, and needs no root.
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/kube-node-agent
prefix=$cache/vm
partial=$cache/vm.partial
PATH=$PATH:/usr/sbin:/sbin

fail() {
    echo "setup: $*" >&2
    exit 1
}

# Libraries that the machine has are not unpacked, so a cache from another machine may lack some.
qemu_starts() {
    LD_LIBRARY_PATH=$1/usr/lib/x86_64-linux-gnu "$1/usr/bin/qemu-system-x86_64" --version >/dev/null
}

# With package lists of its own, since the machine's may name a kernel that the mirror no longer has.
private() {
    tool=$1
    shift
    "$tool" -o "Dir::State::lists=$partial/lists" -o "Dir::Cache=$partial/apt" -o "APT::Sandbox::User=$(id -un)" "$@"
}

download() {
    private apt-get -qq update || fail "cannot fetch Debian's package lists; check apt's sources"
    kernel=$(private apt-cache depends linux-image-amd64 | awk '/Depends: linux-image-/ { print $2; exit }')
    [ -n "$kernel" ] || fail "apt knows no linux-image-amd64; check that its sources have Debian's main"
    plan=$(private apt-get --simulate --no-install-recommends install qemu-system-x86)
    cd "$partial/debs"
    {
        printf '%s\n' "$kernel" qemu-system-x86 qemu-system-common qemu-system-data seabios
        echo "$plan" | awk '$1 == "Inst" { print $2 }'
    } | sort -u >"$partial/packages"
    # shellcheck disable=SC2046 # One word for each package.
    private apt-get -qq download $(cat "$partial/packages") || fail "the download failed; run this again"
}

unpack() {
    root=$partial/root
    # Debian's releases differ in which of the two their packages use.
    mkdir -p "$root/usr/lib"
    ln -s usr/lib "$root/lib"
    for package in "$partial"/debs/*.deb; do
        dpkg-deb --fsys-tarfile "$package" >"$partial/files.tar"
        tar -xf "$partial/files.tar" -C "$root" --no-same-owner --keep-directory-symlink \
            --exclude=kernel/sound --exclude=drivers/gpu --exclude=drivers/media --exclude=drivers/net/wireless
    done
    prepare_kernel "$root"
    depmod -b "$root" "$(ls "$root/lib/modules")"
    qemu_starts "$root" || fail "the unpacked qemu does not start"
}

# An emulated processor would spend two thirds of the kernel's start on xz, so qemu gets the kernel unpacked.
prepare_kernel() {
    [ ! -e "$1/boot/kernel" ] || return 0
    image=$(ls "$1"/boot/vmlinuz-*)
    if [ "$(grep -cxE 'CONFIG_(KERNEL_XZ|PVH)=y' "$1"/boot/config-*)" = 2 ]; then
        # The fields setup_sects and payload_offset of the x86 boot protocol.
        sectors=$(od -An -tu1 -j 497 -N 1 "$image")
        offset=$(od -An -tu4 -j 584 -N 4 "$image")
        tail -c +$(((sectors + 1) * 512 + offset + 1)) "$image" | xz -dc --single-stream >"$1/boot/kernel.partial"
    else
        cp "$image" "$1/boot/kernel.partial"
    fi
    mv "$1/boot/kernel.partial" "$1/boot/kernel"
}

if [ "$(uname -m)" != x86_64 ] || ! grep -qsx ID=debian /etc/os-release; then
    fail "the lab's virtual machine needs Debian on x86_64; elsewhere, run the other tests with 'cargo test -- --skip vm::'"
fi

mkdir -p "$cache"
exec 9>"$cache/vm.lock"
flock 9
if qemu_starts "$prefix" 2>/dev/null; then
    prepare_kernel "$prefix"
    exit 0
fi
command -v depmod >/dev/null || fail "depmod is missing; install the package kmod"

echo "Unpacking Debian's kernel and qemu into $prefix"
rm -rf "$partial"
trap 'rm -rf "$partial"' EXIT
trap 'exit 1' HUP INT TERM
mkdir -p "$partial/lists/partial" "$partial/apt/archives/partial" "$partial/debs"
download
unpack
# The folder appears whole or not at all, and goes likewise.
[ ! -e "$prefix" ] || mv "$prefix" "$partial/old"
mv "$partial/root" "$prefix"
