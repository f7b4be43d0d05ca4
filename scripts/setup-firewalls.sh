#!/bin/sh
# Unpacks Debian's firewalls where the lab looks for them. Installs nothing, starts nothing, and needs no root.
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/kube-node-agent
partial=$cache/firewalls.partial
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

fail() {
    echo "setup: $*" >&2
    exit 1
}

# As on a machine that has one release's sources and no package, so that every library comes along.
private_apt() {
    apt-get -o "Dir::Etc::sourcelist=$partial/sources.list" -o Dir::Etc::sourceparts=- \
        -o "Dir::State::lists=$partial/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$partial/apt" \
        -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true -qq "$@"
}

# Usage: unpack RELEASE PACKAGE...
unpack() {
    release=$1
    shift
    prefix=$cache/firewalls-$release
    [ ! -e "$prefix" ] || return 0
    echo "Unpacking $* of Debian $release into $prefix"
    rm -rf "$partial"
    mkdir -p "$partial/lists/partial" "$partial/apt/archives/partial"
    echo "deb [signed-by=$keyring] $mirror $release main" >"$partial/sources.list"
    private_apt update || fail "cannot fetch the package lists of Debian $release"
    private_apt --yes --download-only --no-install-recommends install "$@" || fail "the download failed; run this again"

    root=$partial/root
    for directory in bin sbin lib lib64; do
        mkdir -p "$root/usr/$directory"
        ln -s "usr/$directory" "$root/$directory"
    done
    for package in "$partial"/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" >"$partial/files.tar"
        tar -xf "$partial/files.tar" -C "$root" --no-same-owner --keep-directory-symlink \
            --exclude=share/doc --exclude=share/man --exclude=share/locale
    done
    # The lab mounts these read-only, and Python would compile them at every start.
    libraries=$(dirname "$root"/usr/lib/*/libc.so.6)
    loader=$(ls "$libraries"/ld-linux*.so.*)
    "$loader" --library-path "$libraries" "$root/usr/bin/python3" -I -m compileall -q "$root"/usr/lib/python3* ||
        fail "the unpacked Python does not start"
    # The folder appears whole or not at all.
    mv "$root" "$prefix"
}

[ -e "$keyring" ] || fail "the lab's firewalls need Debian; elsewhere, run the other tests with 'cargo test -- --skip products::'"

# The machine's own mirror has the other releases too.
codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
mirror=$(apt-get --print-uris update | sed -n "s|^'\(.*\)/dists/$codename/InRelease'.*|\1|p" | head -n 1)
[ -n "$mirror" ] || fail "apt has no source for Debian $codename; add one"

mkdir -p "$cache"
exec 9>"$cache/firewalls.lock"
flock 9
trap 'rm -rf "$partial"' EXIT
trap 'exit 1' HUP INT TERM
unpack bookworm ufw firewalld dbus docker.io
# This firewalld owns its table.
unpack trixie firewalld dbus iptables
