//! Each provider against a mock of its metadata service. A provider's file holds what its cloud serves and what
//! must come of it; the checks that all providers share are here and in `running`.

mod alibaba;
mod auto;
pub mod aws;
mod azure;
mod digitalocean;
mod file;
pub mod gce;
mod hetzner;
mod linode;
mod notices;
mod openstack;
mod oracle;
mod running;
mod scaleway;
mod vultr;

use std::thread;

use lab::metadata::{Cloud, Fault, Mock, SECRET};
use lab::*;

use crate::support::*;

/// The address that every mock gives its instance as the public one.
const PUBLIC_IP: &str = "203.0.113.7";

/// A host whose own address is not the one that netlink would suggest, so that a fallback would show.
fn instance_host() -> Host {
    let host = Host::isolated("host");
    host.add_nic("eth0", &["192.0.2.10/24", "2001:db8::a/64"]);
    host.add_nic("eth1", &["198.51.100.99/24"]);
    host.sh("ip route add default via 198.51.100.1");
    host
}

/// What `addresses` makes of the metadata. A proxy in the environment must be ignored.
#[track_caller]
fn report(host: &Host, flags: &str) -> Value {
    let proxy = "http://127.0.0.1:9";
    let variables = format!("http_proxy={proxy} HTTP_PROXY={proxy} ALL_PROXY={proxy}");
    let output = host.run(&format!("{variables} '{}' addresses -o json --log-level debug {flags}", agent_binary()));
    assert!(output.ok() && !format!("{output:?}").contains(SECRET), "{output:?}");
    output.json()
}

/// The message of an `addresses` that must fail.
#[track_caller]
fn refusal(host: &Host, flags: &str) -> String {
    let output = host.run_agent(&format!("addresses -o json --log-level debug {flags}"));
    assert!(output.code == 1 && !format!("{output:?}").contains(SECRET), "{output:?}");
    assert!(!output.stdout.contains("://") && !output.stdout.contains("InternalIP"), "a guess: {output:?}");
    output.stderr
}

/// Region, zone and type under both of their names, and `extra`. An empty value gives no label.
fn labels(region: &str, zone: &str, instance_type: &str, extra: Value) -> Value {
    let mut labels = extra;
    for (keys, value) in [
        (["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"], region),
        (["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"], zone),
        (["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"], instance_type),
    ] {
        keys.into_iter().filter(|_| !value.is_empty()).for_each(|key| labels[key] = value.into());
    }
    labels
}

struct Identity<'a> {
    name: &'a str,
    provider_id: &'a str,
    labels: Value,
    addresses: &'a str,
}

/// Both `addresses` and `node` must show exactly this.
#[track_caller]
fn assert_identity(host: &Host, flags: &str, expected: Identity) {
    let report = report(host, flags);
    assert_eq!(report["nodeName"], expected.name);
    assert_eq!(report["providerID"], expected.provider_id);
    assert_eq!(report["labels"], expected.labels);
    assert_eq!(listed(&report["addresses"]), expected.addresses);

    let node = node(host, flags);
    assert_eq!(node["metadata"]["name"], expected.name);
    assert_eq!(node["spec"]["providerID"], expected.provider_id);
    assert_eq!(node["status"]["addresses"], report["addresses"]);
    for (key, value) in expected.labels.as_object().unwrap() {
        assert_eq!(&node["metadata"]["labels"][key], value, "{key}");
    }
}

#[track_caller]
fn node(host: &Host, flags: &str) -> Value {
    host.run_agent(&format!("node -o json --mode kubelet --register {flags}")).success().parse().unwrap()
}

#[test]
fn an_id_may_be_a_number_or_a_string() {
    sealed(|| {
        let (host, ip) = (instance_host(), "192.0.2.10");
        for (cloud, id, flags, expected) in [
            (hetzner::cloud(ip), "4711", "--cloud-network 12", "hcloud://4711"),
            (hetzner::cloud(ip), "12", "--cloud-network 12", "hcloud://4711"),
            (digitalocean::cloud(ip), "1001", "", "digitalocean://1001"),
            (linode::cloud(ip), "1001", "", "linode://1001"),
        ] {
            let mock = Mock::start(&host, cloud);
            mock.replace(id, &format!("\"{id}\""));
            assert_eq!(report(&host, &format!("{} {flags}", mock.flags()))["providerID"], expected);
        }
    });
}

/// With no earlier answer to keep, every bad reply is a failure that names its cause and quotes nothing.
fn assert_bad_replies_fail(cloud: fn(&str) -> Cloud) {
    let host = &instance_host();
    let check = |fault, cause: &str| {
        let mock = Mock::start(host, cloud("192.0.2.10"));
        mock.spoil(fault);
        let message = refusal(host, &mock.flags());
        assert!(message.contains(cause), "{fault:?}: {message}");
        assert_eq!(mock.count("redirected"), 0);
    };
    thread::scope(|scope| {
        for code in [401, 403, 404, 410, 429, 500] {
            scope.spawn(move || check(Fault::Status(code), &format!(" {code} ")));
        }
        for (fault, cause) in [
            (Fault::Hang, "--metadata-url"),
            (Fault::Stall, "--metadata-url"),
            (Fault::Html, "--metadata-url"),
            (Fault::Redirect, " 307 "),
            (Fault::Endless, "1024 KiB"),
            (Fault::CutShort, "--metadata-url"),
            (Fault::Empty, "--metadata-url"),
            (Fault::BadLabel, "--cloud-provider"),
        ] {
            scope.spawn(move || check(fault, cause));
        }
    });
}
