#!/usr/bin/env bash
# Fuzzes the agent's parsers with libFuzzer for the given number of seconds. Needs a C++ compiler.
set -euo pipefail
cd "$(dirname "$0")"
export CARGO_TARGET_DIR=$PWD/../../target/fuzz
corpus=$CARGO_TARGET_DIR/corpus
host=$(rustc --print host-tuple)

# The first byte of an input picks the parser.
mkdir -p "$corpus"
printf '0nodeIP: 192.0.2.1, ::2\nnodeLabels: {a: b}\nsubnet: ["!10.0.0.0/8"]\nregisterWithTaints: a=b:NoExecute\n' >"$corpus/config"
printf '0clusterCIDR: 10.0.0.0/8\npodCIDR: 10.1.0.0/24\nproviderID: a://{nodeName}\nmetricsAddress: :1\n' >"$corpus/ranges"
printf '1\x24\0\0\0\x18\0\0\0\0\0\0\0\0\0\0\0\x02\x18\0\0\xfe\x6b\0\x01\0\0\0\0\x08\0\x01\0\x0a\xf4\x02\0' >"$corpus/route"
printf '2\x0a\x03\x0a\x01a\x12\x0c\x3a\x0a10.0.0.0/8\x1a\x17\x2a\x15\x0a\x0aInternalIP\x12\x071.2.3.4' >"$corpus/node"
printf '3{"version":1,"routing":"auto","prefixes":["192.0.2.0/24"],"vni":107,"port":8473}' >"$corpus/annotation"
printf '3{"version":1,"routing":"auto","prefixes":[],"vni":1,"port":1,"encrypt":"prefer","wireguard":{"key":"%s","port":1,"external":["::2"]}}' \
  AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA= >"$corpus/offer"
printf '6\x4c\0\x08\x80\x48\0\0\x80\x24\0\x01\0%032d\x20\0\x09\x80\x1c\0\0\x80\x06\0\x01\0\x02\0\0\0\x08\0\x02\0\x0a\0\0\0\x05\0\x03\0\x18\0\0\0' 0 >"$corpus/wireguard"
printf '7\x0a\x03\x0a\x01a\x12\x45\x0a\x04node\x12\x3d%s\x12\x48\x0a\x07network\x12\x3d%s' \
  '{"version":1,"podCIDRs":["10.0.0.0/8"],"internalIPs":["::2"]}' \
  '{"version":1,"routing":"auto","prefixes":[],"vni":1,"port":1}' >"$corpus/record"
printf '8\x81\0\0\0\0\0\0\0%013d' 0 >"$corpus/echo"
printf '8\x01\x04\0\0\0\0\0\0\x60\0\0\0\0\0\x11\x40%040d' 0 >"$corpus/refusal"
printf '9*filter\n:FORWARD DROP [0:0]\n:S - [0:0]\n-A FORWARD ! -s 10.0.0.0/8 -i cni+ -m comment --comment "a b" -j S
-A S -p tcp -m multiport --dports 1:9,22 -m mark --mark 0x1/0x3 -m conntrack --ctstate NEW -g S\nCOMMIT\n' >"$corpus/iptables"
printf '9{"nftables":[{"table":{"family":"inet","name":"t"}},{"chain":{%s,"name":"c","hook":"forward","policy":"drop"}},
{"rule":{%s,"chain":"c","expr":[{"match":{"op":"==","left":{"payload":{"protocol":"ip","field":"saddr"}},
"right":{"set":[{"prefix":{"addr":"10.0.0.0","len":8}},{"range":["1.0.0.0","2.0.0.0"]}]}}},{"jump":{"target":"c"}}]}}]}' \
  '"family":"inet","table":"t"' '"family":"inet","table":"t"' >"$corpus/nft"
printf 'aclusters: [{name: "", cluster: {certificate-authority-data: %s}}]' \
  "$(printf -- '-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n' | base64 -w0)" >"$corpus/cluster-info"
printf 'b\x02\x18\0\0\xfe\0\0\x01\0\0\0\0\x08\0\x01\0\x0a\xf4\x02\0\x08\0\x06\0\x01\0\0\0' >"$corpus/rule"
printf 'c{"cniVersion":"1.1.0","name":"a","podCIDRs":["10.0.0.0/24"],"mtu":1450,"prevResult":{"interfaces":[{"name":"a","sandbox":"a"}],
"ips":[{"address":"::2/64","interface":0}]},"runtimeConfig":{"portMappings":[{"hostPort":1,"containerPort":2,"hostIP":"::"}]}}' >"$corpus/cni"
frame='d%012d\x08\0\x45\0\0\x40\0\0\x40\0\x40%b\0\0\x0a\xf4\x02\xfe\x0a\xf4\x01\xfe\xf0\x01\x27\x7b%b'
# shellcheck disable=SC2059 # The format is ours.
{
  printf "$frame" 0 '\x06' '\0\0\x05\x96\0\0\0\0\x50\x02\xff\xff\0\0\0\0' >"$corpus/syn"
  printf "$frame" 0 '\x11' '\0\x2c\0\0kna1\x04\x05\x96' >"$corpus/call-back"
}
printf 'd%012d\x86\xdd\x60\0\0\0\0\x20\x3a\xff%032d\x87\0\0\0\0\0\0\0%016d' 0 0 0 >"$corpus/solicitation"
printf 'e\x38\0\0\0\x11\x0a\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\x06\0\x01\0t\0\0\0\x06\0\x02\0c\0\0\0\x08\0\x06\0\0\0\0\x01%b' \
  '\x0c\0\x05\x80\x08\0\x01\0\0\0\0\0' >"$corpus/trace"
printf 'e*filter\n:INPUT DROP [1:2]\n[3:4] -A INPUT -p tcp -j REJECT\n' >"$corpus/counters"
printf 'fclusterCIDR: 10.0.0.0/8\nmtu: 1400\n' >"$corpus/cluster-settings"
printf 'fnetworking: {podSubnet: "10.0.0.0/8,fd00::/56", serviceSubnet: 11.0.0.0/12}\n' >"$corpus/kubeadm"
printf 'fpodRanges: [{cidr: "10.0.0.0/8,fd00::/56", nodeMaskSize: [24, 64], nodeSelector: "a in (b),!c"}]' >"$corpus/pod-ranges"
printf 'g<a><reservationSet><item><instancesSet><item><instanceId>i</instanceId><instanceState><name>a</name></instanceState>
</item></instancesSet></item></reservationSet><routeTableSet><item><routeTableId>t</routeTableId><routeSet><item>
<destinationCidrBlock>10.0.0.0/8</destinationCidrBlock></item></routeSet></item></routeTableSet><Code>a</Code></a>' >"$corpus/ec2"
printf 'g{"version":1,"podRanges":[{"cidr":["10.0.0.0/8"]}],"controllerManager":{"extraArgs":[]}}' >"$corpus/ledger"
printf '4::ffff:010.0.0.1/120' >"$corpus/range"
printf '5me:pw@proxy:3128\n.a,[::1]:1,10.0.0.0/8\ncurrent-context: a\ncontexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: "https://a:1/b", insecure-skip-tls-verify: yes, tls-server-name: a, proxy-url: ""}}]
users: [{name: a, user: {token: a, as: a, as-user-extra: {a: [b]}, client-certificate-data: "", client-key-data: YQ==}}]
' >"$corpus/kubeconfig"

# A second manifest in the tree would stop `cargo install --git` from finding the agent.
mkdir -p "$CARGO_TARGET_DIR/crate"
cat >"$CARGO_TARGET_DIR/crate/Cargo.toml" <<END
[package]
name = "fuzz"
edition = "2024"
publish = false

[workspace]

[[bin]]
name = "fuzz"
path = "$PWD/fuzz.rs"

[dependencies]
kube-node-agent = { path = "$PWD/../.." }
libfuzzer-sys = "0.4"

[profile.dev]
debug = false

[profile.dev.package.kube-node-agent]
opt-level = 1
END
cp ../../Cargo.lock "$CARGO_TARGET_DIR/crate"
cd "$CARGO_TARGET_DIR/crate"
RUSTFLAGS="--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
  -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
  -Cllvm-args=-sanitizer-coverage-trace-compares" cargo build --target "$host"
"$CARGO_TARGET_DIR/$host/debug/fuzz" -max_total_time="${1:-300}" -max_len=1024 -timeout=10 \
  -artifact_prefix="$CARGO_TARGET_DIR/" "$corpus"
