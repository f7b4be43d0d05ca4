#!/bin/sh
# Packs a built agent, of any supported architecture, with the files in packaging/files.
# Usage: package.sh BINARY OUTPUT_DIRECTORY deb|rpm|tar|oci...
# VERSION and MAINTAINER replace the defaults. For another architecture, STRIP names its strip program,
# and NATIVE an agent that runs here, to print the completions.
set -eu
umask 022
export LC_ALL=C

fail() {
    echo "package: $*" >&2
    exit 1
}

[ $# -ge 3 ] || fail "usage: $0 BINARY OUTPUT_DIRECTORY deb|rpm|tar|oci..."
[ -f "$1" ] || fail "$1 is missing; build it first"
binary=$(realpath "$1")
native=$(realpath "${NATIVE:-$1}")
mkdir -p "$2"
output=$(realpath "$2")
shift 2
cd "$(dirname "$0")/.."

name=kube-node-agent
version=${VERSION:-$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml | tr - '~')}
maintainer=${MAINTAINER:-"$name maintainers <maintainers@$name.example>"}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH
case $(readelf --file-header "$binary") in
*X86-64*) deb_architecture=amd64 rpm_architecture=x86_64 ;;
*AArch64*) deb_architecture=arm64 rpm_architecture=aarch64 ;;
*) fail "$binary is for neither amd64 nor arm64" ;;
esac
if readelf --dynamic "$binary" | grep -q NEEDED; then
    # Only a static build runs wherever its package installs. This one needs what it was linked against.
    glibc=$(readelf --version-info "$binary" | sed -n 's/.*Name: GLIBC_\([0-9.]*\) .*/\1/p' | sort -V | tail -n 1)
    libraries=", libc6 (>= $glibc), libgcc-s1"
else
    libraries=
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Writes the script for the shell $1 to the file $2.
completion() {
    mkdir -p "${2%/*}"
    "$native" completions "$1" >"$2" || fail "cannot run $native; set NATIVE to an agent built for this machine"
}

install_binary() {
    install -D "$binary" "$1"
    if readelf --section-headers "$binary" | grep -q '\.symtab'; then
        "${STRIP:-strip}" "$1"
    fi
}

# Fills the directory $1. The distributions disagree on zsh's folder, which is $2.
stage() {
    install_binary "$1/usr/bin/$name"
    sed '/^#/d' packaging/files | while read -r sources destination; do
        mkdir -p "$1${destination%/*}"
        # shellcheck disable=SC2086 # a glob
        install -m 644 $sources "$1$destination"
    done
    # The changelog lies beside the pages here.
    sed -i 's|](\.\./CHANGELOG|](CHANGELOG|g; s|](docs/|](|g' "$1/usr/share/doc/$name"/*.md
    completion bash "$1/usr/share/bash-completion/completions/$name"
    completion fish "$1/usr/share/fish/vendor_completions.d/$name.fish"
    completion zsh "$1/usr/share/zsh/$2/_$name"
    gzip -9n "$1"/usr/share/man/*/*
}

fill_in() {
    sed "s|@VERSION@|$version|; s|@ARCHITECTURE@|$deb_architecture|; s|@MAINTAINER@|$maintainer|
         s|@SIZE@|$size|; s|@DEPENDS@|nftables$libraries|
         s|@DATE@|$(date -uR -d "@$SOURCE_DATE_EPOCH")|" "$1"
}

deb() {
    tree=$work/deb
    stage "$tree" vendor-completions
    # As a conffile, an edited one would stop every upgrade that changes its comments. postinst makes it.
    rm "$tree/etc/$name/config.yaml"
    size=$(du -sk --apparent-size "$tree" | cut -f 1)
    if [ -z "$libraries" ]; then
        install -D -m 644 packaging/deb/lintian-overrides "$tree/usr/share/lintian/overrides/$name"
    fi
    fill_in packaging/deb/changelog | gzip -9n >"$tree/usr/share/doc/$name/changelog.gz"
    install -m 644 packaging/deb/copyright "$tree/usr/share/doc/$name/"
    install -D -t "$tree/DEBIAN" packaging/deb/postinst packaging/deb/prerm packaging/deb/postrm
    { fill_in packaging/deb/control && sed 's/^/ /' packaging/description; } >"$tree/DEBIAN/control"
    (cd "$tree" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)
    dpkg-deb --root-owner-group -Zgzip -z6 --build "$tree" "$output/${name}_${version}_$deb_architecture.deb" >/dev/null
    echo "$output/${name}_${version}_$deb_architecture.deb"
}

rpm() {
    tree=$work/rpm
    stage "$tree" site-functions
    install -D -m 644 -t "$tree/usr/share/licenses/$name" LICENSE
    find "$tree" -mindepth 1 \
        -type d -path "$tree/*$name*" -printf '%%dir /%P\n' -o \
        -type f -path "$tree/etc/*" -printf '%%config(noreplace) /%P\n' -o \
        -type f -name LICENSE -printf '%%license /%P\n' -o \
        -type f -printf '/%P\n' >"$work/files"
    file=$name-$version-1.$rpm_architecture.rpm
    rpmbuild -bb --quiet --target "$rpm_architecture-linux" "packaging/rpm/$name.spec" \
        --define "_topdir $work/top" --define "_tmppath $work" --define "_dbpath $work/database" \
        --define "_rpmdir $output" --define "_rpmfilename $file" --define "packager $maintainer" \
        --define "agent_version $version" --define "agent_description $PWD/packaging/description" \
        --define "agent_tree $tree" --define "agent_files $work/files" >/dev/null
    echo "$output/$file"
}

# It holds the packages' tree, to be copied to /.
tarball() {
    top=$name-$version-linux-$deb_architecture
    stage "$work/$top" site-functions
    install -m 644 LICENSE "$work/$top/usr/share/doc/$name/"
    tar --create --directory "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
        --use-compress-program 'gzip -n' --file "$output/$top.tar.gz" "$top"
    echo "$output/$top.tar.gz"
}

image() {
    file=$output/$name-$version-linux-$deb_architecture.oci.tar
    install_binary "$work/image"
    scripts/image.sh "$work/image" "$file" "$version" "$deb_architecture"
    echo "$file"
}

for format; do
    case $format in
    deb) deb ;;
    rpm) rpm ;;
    tar) tarball ;;
    oci) image ;;
    *) fail "$format is not deb, rpm, tar or oci" ;;
    esac
done
(cd "$output" && sha256sum "$name"[-_]* >SHA256SUMS)
echo "$output/SHA256SUMS"
