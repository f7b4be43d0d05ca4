#!/bin/sh
# Writes an OCI archive of the agent, with nft and iptables as a Debian system has them. It needs no container engine.
# Usage: image.sh BINARY FILE VERSION ARCHITECTURE, with SOURCE_DATE_EPOCH set. package.sh calls it.
# IMAGE_ROOT is the Debian system to take those programs from; by default, this one.
set -eu
umask 022

fail() {
    echo "image: $*" >&2
    exit 1
}

binary=$1 file=$2 architecture=$4
tag=$(echo "$3" | tr '~+' '--')
root=${IMAGE_ROOT:-}
case $architecture in
amd64) libraries=usr/lib/x86_64-linux-gnu ;;
*) libraries=usr/lib/aarch64-linux-gnu ;;
esac
if [ ! -d "$root/$libraries/xtables" ] || [ ! -e "$root/usr/sbin/nft" ]; then
    fail "${root:-/} is no Debian for $architecture with nftables and iptables; install them, or set IMAGE_ROOT"
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree
mkdir -p "$tree/usr/lib64" "$tree/$libraries" "$tree/usr/sbin" "$tree/etc" "$tree/run" "$tree/var/lib/dpkg/status.d"
for link in lib lib64 sbin; do ln -s usr/$link "$tree/$link"; done
ln -s ../run "$tree/var/run"

query() {
    dpkg-query --admindir="$root/var/lib/dpkg" "$@"
}

# Copies the file $1 and notes its package. dpkg knows some files by their old place, outside /usr.
take() {
    cp -L "$root/$1" "$tree/$1"
    { query --search "/$1" 2>/dev/null || query --search "${1#usr}"; } | cut -d : -f 1 >>"$work/packages"
}

# Adds the libraries that the files in $@ need, and those that these need.
take_libraries() {
    for library in $(readelf --dynamic "$@" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | sort -u); do
        if [ ! -e "$tree/$libraries/$library" ]; then
            take "$libraries/$library"
            take_libraries "$tree/$libraries/$library"
        fi
    done
}

install -D "$binary" "$tree/usr/bin/kube-node-agent"
for path in usr/sbin/nft usr/sbin/xtables-nft-multi usr/sbin/xtables-legacy-multi etc/protocols; do take $path; done
for backend in nft legacy; do
    for program in iptables ip6tables; do
        for suffix in "" -save -restore; do ln -s xtables-$backend-multi "$tree/usr/sbin/$program-$backend$suffix"; done
    done
done
# The controller checks a cloud's certificate. The system's own bundle may also hold authorities of the build machine.
mkdir -p "$tree/etc/ssl/certs"
printf '%s\n' "$root"/usr/share/ca-certificates/mozilla/*.crt | LC_ALL=C sort | xargs -d '\n' awk 1 \
    >"$tree/etc/ssl/certs/ca-certificates.crt"
echo ca-certificates >>"$work/packages"
cp -R "$root/$libraries/xtables" "$tree/$libraries/"
take_libraries "$tree/usr/bin/kube-node-agent" "$tree/usr/sbin/nft" "$tree"/usr/sbin/xtables-* "$tree/$libraries"/xtables/*
loader=$(readelf --program-headers "$tree/usr/sbin/nft" | sed -n 's/.*interpreter: \(.*\)\]/\1/p')
ln -s "/$libraries/${loader##*/}" "$tree$loader"

# Each package's licence, and its entry in dpkg's database, which names its source and version for scanners too.
sort -u "$work/packages" | while read -r package; do
    install -D -m 644 "$root/usr/share/doc/$package/copyright" "$tree/usr/share/doc/$package/copyright"
    query --status "$package:$architecture" >"$tree/var/lib/dpkg/status.d/$package" 2>/dev/null ||
        query --status "$package" >"$tree/var/lib/dpkg/status.d/$package"
done
cp -R "$root/usr/share/common-licenses" "$tree/usr/share/"
install -D -m 644 -t "$tree/usr/share/doc/kube-node-agent" LICENSE

archive() {
    tar --create --sort=name --format=gnu --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "$@"
}

digest() {
    sha256sum <"$1" | cut -d ' ' -f 1
}

# Makes the file $1 a blob, and prints the fields that describe it as one of the type $2.
blob() {
    printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' "$2" "$(digest "$1")" "$(wc -c <"$1")"
    mv "$1" "$work/oci/blobs/sha256/$(digest "$1")"
}

cd "$work"
mkdir -p oci/blobs/sha256
archive --directory "$tree" --file layer.tar etc lib lib64 run sbin usr var
platform="\"architecture\":\"$architecture\",\"os\":\"linux\""
cat >config <<END
{$platform,"created":"$(date -u -d "@$SOURCE_DATE_EPOCH" +%FT%TZ)",
"config":{"Entrypoint":["/usr/bin/kube-node-agent"],"Cmd":["run"],"Env":["PATH=/usr/sbin:/usr/bin"],
"Labels":{"org.opencontainers.image.title":"kube-node-agent","org.opencontainers.image.version":"$tag"}},
"rootfs":{"type":"layers","diff_ids":["sha256:$(digest layer.tar)"]}}
END
gzip -n layer.tar
cat >manifest <<END
{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json",
"config":{$(blob config config.v1+json)},"layers":[{$(blob layer.tar.gz layer.v1.tar+gzip)}]}
END
cat >oci/index.json <<END
{"schemaVersion":2,"manifests":[{$(blob manifest manifest.v1+json),"platform":{$platform},
"annotations":{"io.containerd.image.name":"localhost/kube-node-agent:$tag","org.opencontainers.image.ref.name":"$tag"}}]}
END
echo '{"imageLayoutVersion":"1.0.0"}' >oci/oci-layout
archive --directory oci --file "$file" blobs index.json oci-layout
