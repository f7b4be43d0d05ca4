//! What the release stored loads whole, and what is written again still holds all of it.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use lab::*;

use super::fixtures::*;
use crate::cloud::aws;
use crate::support::*;
use lab::metadata::{Fault, Mock};

const NETWORK: &str = "kube-node-agent/network";
const OWNED: &str = "kube-node-agent/owned";
/// The machine that registered the standalone Node.
const MACHINE_ID: &str = "0123456789abcdef0123456789abcdef";

/// Copies fixtures such as "standalone/peers.json" into the state directory.
fn restore(host: &Host, names: &[&str]) {
    for name in names {
        let (_, file) = name.split_once('/').unwrap();
        write(&format!("{}/{file}", host.state_dir), fixture(name));
    }
}

fn stored(host: &Host, file: &str) -> Value {
    read(&format!("{}/{file}", host.state_dir)).parse().unwrap_or_default()
}

fn annotation(node: &Value, key: &str) -> Value {
    node["metadata"]["annotations"][key].as_str().unwrap().parse().unwrap()
}

#[track_caller]
fn assert_nothing_ignored(log: &str) {
    let names_a_file = |line: &str| line.contains("/var/lib/kube-node-agent/");
    assert!(!log.lines().any(|line| line.to_lowercase().contains("warn") && names_a_file(line)), "{log}");
}

/// Makes n1 as it was when the release ran there.
fn prepare(n1: &Host) {
    write(&format!("{}/etc/machine-id", n1.dir), MACHINE_ID);
    install_config(n1);
}

/// The released peer list, with the creation times that its Nodes have in this cluster.
fn peer_list(name: &str, nodes: &[Value]) -> Value {
    let mut list = json_fixture(name);
    for peer in list["peers"].as_array_mut().unwrap() {
        let node = nodes.iter().find(|node| node["metadata"]["name"] == peer["name"]).unwrap();
        let created: Timestamp = node["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
        peer["created"] = created.as_second().into();
    }
    list
}

/// What the release made of the peers in `standalone/`.
fn assert_peers_are_routed(n1: &Host, agent: &Process) {
    for (cidr, field, value) in [
        ("10.244.1.0/24", "type", "7"),
        ("fd00:244:0:1::/64", "type", "7"),
        ("10.244.2.0/24", "gateway", "192.0.2.12"),
        ("fd00:244:0:2::/64", "gateway", "2001:db8::12"),
        ("10.244.3.0/24", "dev", "kube-vxlan4"),
        ("fd00:244:0:3::/64", "dev", "kube-vxlan6"),
        ("10.244.4.0/24", "gateway", "192.0.2.14"),
    ] {
        wait_route(n1, cidr, field, value);
    }
    for line in fixture("standalone/tunnel.txt").lines() {
        wait(line, || tunnel(n1).contains(line));
    }
    for (node, why) in [("garbled", NETWORK), ("newer", "version 2"), ("bad-address", "not an ip")] {
        agent.wait_for_line(&[&format!("Node {node}"), why]);
    }
    assert_eq!(n1.agent_routes().len(), 7);
    assert_nothing_ignored(&agent.log());
}

/// The tunnel devices' own MACs, which released peers compute, and the entries that lead to peers.
fn tunnel(host: &Host) -> String {
    let script = "for device in kube-vxlan4 kube-vxlan6; do
                      echo $device $(cat /sys/class/net/$device/address)
                      ip neigh show dev $device nud permanent; bridge fdb show dev $device
                  done";
    host.run(script).stdout
}

#[test]
fn with_the_api_server_and_metadata_down_the_stored_peers_are_routed() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::stopped([Near(1)]);
        prepare(n1);
        cluster.enroll(n1);
        let files =
            ["address.json", "peers.json", "instance.json", "installed.json"].map(|it| format!("standalone/{it}"));
        restore(n1, &files.each_ref().map(String::as_str));
        let agent = n1.start_agent("run");
        assert_peers_are_routed(n1, &agent);
        agent.wait_for_line(&["WARN", METADATA_FILE]);
    })
}

#[test]
fn the_remembered_addresses_win() {
    sealed(|| {
        let host = Host::isolated("n1");
        // The kernel prefers the first IPv4 address and the last IPv6 address.
        host.add_nic("eth0", &["192.0.2.5/24", "192.0.2.11/24", "2001:db8::11/64", "2001:db8::5/64"]);
        host.sh("ip route add default via 192.0.2.1; ip route add default via 2001:db8::1");
        let chosen = || host.run_agent("addresses -o node-ip --ip-family ipv4,ipv6").success();
        assert_eq!(chosen(), "192.0.2.5,2001:db8::5\n");
        restore(&host, &["standalone/address.json"]);
        assert_eq!(chosen(), "192.0.2.11,2001:db8::11\n");
    })
}

#[test]
fn cleanup_finds_what_the_release_installed() {
    sealed(|| {
        let host = Host::isolated("n1");
        let cni_file = "/etc/cni/chosen.d/10-kube-node-agent.conflist";
        write(&format!("{}{cni_file}", host.dir), "{}");
        restore(&host, &["standalone/address.json", "standalone/peers.json", "standalone/instance.json"]);
        restore(&host, &["standalone/installed.json", "kubelet/registered"]);

        // With no nft, only the table stays.
        host.sh("nft add table inet kube-node-agent");
        let partly = host.run(&format!("PATH=/nowhere '{}' cleanup", agent_binary()));
        assert_mentions(&partly.stdout, &[cni_file]);
        assert!(partly.code == 1 && partly.stderr.contains("inet kube-node-agent"), "{partly:?}");
        assert_nothing_ignored(&partly.stderr);
        host.run_agent("cleanup").success();
        assert_eq!(host.sh("find /etc/cni /var/lib/kube-node-agent -type f"), "");
    })
}

#[test]
fn a_standalone_node_is_taken_over_and_all_is_written_again() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        prepare(n1);
        provide_metadata(n1);
        let nodes = create_nodes(cluster, "standalone/nodes.json");
        let released = cluster.node("n1");

        // With an empty state directory, the routes come from the annotations and each file is written anew.
        let agent = n1.start_agent("run");
        assert_peers_are_routed(n1, &agent);
        wait_condition(cluster, "n1", "NetworkUnavailable", "False");
        wait("the record of the CNI file", || stored(n1, "installed.json")["cniFile"].is_string());
        assert_eq!(agent.stop(), 0);
        for file in ["address.json", "instance.json", "installed.json"] {
            assert_holds(&stored(n1, file), &json_fixture(&format!("standalone/{file}")));
        }
        assert_holds(&stored(n1, "peers.json"), &peer_list("standalone/peers.json", &nodes));
        for key in [NETWORK, OWNED] {
            assert_holds(&annotation(&cluster.node("n1"), key), &annotation(&released, key));
        }

        // The release's own record says which labels are ours to take back.
        let as_released =
            json!({"metadata": {"annotations": released["metadata"]["annotations"], "labels": {"theirs": "1"}}});
        cluster.patch("/api/v1/nodes/n1", &as_released);
        let _agent = n1.start_agent("run --node-labels other=1");
        let label = |key: &str| cluster.node("n1")["metadata"]["labels"][key].clone();
        assert_eq!(released["metadata"]["labels"]["rack"], "12");
        wait_eq("the label that was ours", Value::Null, || label("rack"));
        assert_eq!(label("theirs"), "1");
    })
}

#[test]
fn the_release_understands_every_announcement_that_we_make() {
    sealed(|| {
        let host = Host::isolated("n1");
        host.add_nic("eth0", &["192.0.2.11/24", "2001:db8::11/64"]);
        for flags in ["", "--routing auto", "--routing direct", "--routing vxlan"] {
            let node = host.run_agent(&format!("node -o json {} {flags}", standalone(&host, DUAL))).json();
            let announced = annotation(&node, NETWORK);
            let prefixes = ["192.0.2.0/24", "2001:db8::/64"];
            assert_holds(&announced, &json!({"version": 1, "prefixes": prefixes, "vni": 107, "port": 8473}));
            assert!(["auto", "direct", "vxlan"].contains(&announced["routing"].as_str().unwrap()), "{announced}");
            // The release calls anything larger garbled.
            assert!(announced.to_string().len() <= 1024 && announced["prefixes"].as_array().unwrap().len() <= 2);
        }
    })
}

#[test]
fn beside_a_kubelet_its_stored_addresses_count_and_all_is_written_again() {
    sealed(|| {
        let Rig { cluster, hosts: [n2], .. } = &Rig::stopped([Near(2)]);
        n2.sh("ip addr add 192.0.2.22/24 dev eth0");
        restore(n2, &["kubelet/peers.json", "kubelet/registered"]);
        let flags = format!("run --mode kubelet --node-name n2 {V4} --kubeconfig {}", cluster.admin_kubeconfig);
        let agent = n2.start_agent(&flags);
        wait_route(n2, "10.244.3.0/24", "dev", "kube-vxlan4");
        assert_mentions(&n2.sh("ip -d link show kube-vxlan4"), &["local 192.0.2.22 "]);
        assert_eq!(agent.stop(), 0);
        assert_nothing_ignored(&agent.log());

        cluster.start_apiserver();
        let nodes = create_nodes(cluster, "kubelet/nodes.json");
        n2.sh("rm /var/lib/kube-node-agent/peers.json");
        let agent = n2.start_agent(&flags);
        wait_condition(cluster, "n2", "NetworkUnavailable", "False");
        let mut registered = json_fixture("kubelet/registered");
        registered["uid"] = cluster.node("n2")["metadata"]["uid"].clone();
        wait("the new Node's UID", || holds(&stored(n2, "registered"), &registered));
        assert_eq!(agent.stop(), 0);
        assert_holds(&stored(n2, "peers.json"), &peer_list("kubelet/peers.json", &nodes));
    })
}

/// The release matches a stored answer against its settings as text, so that text is part of the format.
#[test]
fn a_clouds_stored_answer_is_used_and_the_addresses_and_cordon_stay_ours() {
    sealed(|| {
        let Rig { cluster, hosts: [n2], .. } = &Rig::bare([Near(2)]);
        let mock = Mock::start(n2, aws::cloud(&n2.ip));
        let answer = fixture("aws/instance.json").replace("{{METADATA_URL}}", &mock.url);
        write(&format!("{}/instance.json", n2.state_dir), &answer);
        let released = create_nodes(cluster, "aws/nodes.json").remove(0);
        let name = released["metadata"]["name"].as_str().unwrap();
        let path = format!("/api/v1/nodes/{name}");
        cluster.patch(&format!("{path}/status"), &json!({"status": {"addresses": null}}));
        cluster.patch(&path, &json!({"metadata": {"labels": null}}));

        // Only the stored answer gives the Node's name, labels and addresses.
        mock.spoil(Fault::Status(500));
        let flags = format!("{} --interruption-notices cordon --kubeconfig {}", mock.flags(), cluster.admin_kubeconfig);
        let agent = n2.start_agent(&format!("run --mode kubelet {flags}"));
        for field in ["/status/addresses", "/metadata/labels"] {
            wait_eq(field, released.pointer(field).cloned(), || cluster.node(name).pointer(field).cloned());
        }
        assert_eq!(cluster.node(name)["spec"]["unschedulable"], true);
        assert_holds(&annotation(&cluster.node(name), OWNED), &annotation(&released, OWNED));

        n2.sh("rm /var/lib/kube-node-agent/instance.json");
        mock.mend();
        wait_eq("the cordon", Value::Null, || cluster.node(name)["spec"]["unschedulable"].clone());
        wait("a new answer", || !stored(n2, "instance.json").is_null());
        assert_holds(&stored(n2, "instance.json"), &answer.parse().unwrap());
        assert_nothing_ignored(&agent.log());
    })
}

#[test]
fn the_kubeconfig_that_it_obtained_works_and_is_still_ours_to_replace() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        let install = |lifetime| -> Value {
            let pair = cluster.certificate("system:node:n1", &["system:nodes"], lifetime);
            let text = fixture("standalone/kubeconfig")
                .replace("{{CA_FILE}}", &cluster.ca_file)
                .replace("{{CERTIFICATE}}", &BASE64_STANDARD.encode(pair.certificate))
                .replace("{{KEY}}", &BASE64_STANDARD.encode(pair.key));
            write(&format!("{}/kubeconfig", n1.state_dir), &text);
            text.parse().unwrap()
        };
        install(Duration::from_secs(3600));
        n1.run_agent("run --once --mode standalone").success();
        assert_eq!(cluster.condition("n1", "Ready")["status"], "True");

        // The agent never replaces a kubeconfig that lacks its mark.
        let mut expired = install(Duration::ZERO);
        apply_manifests(cluster, &["bootstrap"]);
        cluster.start_controllers("", "");
        let token = cluster.kubeconfig("system:bootstrap:abcdef", &["system:bootstrappers"]);
        let agent = n1.start_agent(&format!("run --mode standalone --bootstrap-kubeconfig {token}"));
        agent.wait_for_line(&["/var/lib/kube-node-agent/kubeconfig", "csr-"]);
        let renewed = stored(n1, "kubeconfig");
        for field in ["client-certificate-data", "client-key-data"] {
            let (old, new) = (&mut expired["users"][0]["user"][field], &renewed["users"][0]["user"][field]);
            assert!(new.is_string() && new != old, "{field}");
            *old = new.clone();
        }
        assert_holds(&renewed, &expired);
    })
}

#[test]
fn every_config_key_and_alias_is_read() {
    sealed(|| {
        let network = Network::new();
        let n1 = network.host(1);
        prepare(&n1);
        provide_metadata(&n1);
        let expected = json!({
            "metadata": {"name": "n1", "labels": {"rack": "12", "topology.kubernetes.io/zone": "north-a"}},
            "spec": {
                "providerID": "metal://n1",
                "podCIDRs": ["10.244.1.0/24", "fd00:244:0:1::/64"],
                "taints": [{"key": "edge", "value": "yes", "effect": "NoExecute"}],
            },
        });
        assert_holds(&n1.run_agent("node -o json").json(), &expected);

        // With DMI out of sight, the config drive decides the provider.
        let metadata =
            json!({"uuid": "83679162-1378-4288-a2d4-70e13ec132aa", "name": "vm", "availability_zone": "nova"});
        write(&format!("{}/etc/config-drive/openstack/latest/meta_data.json", n1.dir), metadata.to_string());
        let networks = json!({"links": [{"id": "a", "type": "phy"}], "networks": [{"id": "b", "link": "a", "type": "ipv4", "ip_address": "192.0.2.11"}]});
        write(&format!("{}/etc/config-drive/openstack/latest/network_data.json", n1.dir), networks.to_string());
        let config = write("config-cloud.yaml", fixture("config-cloud.yaml"));
        let expected = json!({
            "nodeName": "edge",
            "labels": {"topology.kubernetes.io/region": "north"},
            "addresses": [{"type": "InternalIP", "address": "192.0.2.11"}, {"type": "ExternalIP", "address": "203.0.113.9"}],
        });
        let report = n1.run_agent(&format!("addresses -o json --config {config}"));
        assert!(holds(&report.json(), &expected), "{report:?}");
    })
}
