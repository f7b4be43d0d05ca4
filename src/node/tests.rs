use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::change::{self, Change, difference};
use super::ownership::check_ownership;
use super::standalone::{Inventory, bytes};
use super::wanted::{self, UNINITIALIZED};
use super::*;
use crate::address::Published;
use crate::base::node_address::{AddressType, NodeAddress};
use crate::base::testing::seeded;
use crate::cloud::Notice;
use crate::config::tests::parse;
use crate::machine::Machine;
use crate::machine::resources::{Capacity, Resources};

fn machine() -> Machine {
    Machine { machine_id: "m1".into(), ..Machine::default() }
}

fn wanted(settings: &str, node: Option<&Node>, notices: &[Notice]) -> Wanted {
    let (config, machine) = (parse(settings).unwrap(), machine());
    let addresses = Published {
        addresses: Some(vec![NodeAddress::new(AddressType::InternalIP, "192.0.2.11")]),
        ..Published::default()
    };
    let identity = Identity::new(&config, &machine, "n1", None).unwrap();
    let sources = NodeSources {
        config: &config,
        name: "n1",
        machine: &machine,
        identity,
        addresses: &addresses,
        network: None,
        findings: None,
        diagnosis: None,
        stand_in: &Default::default(),
        notices: Some(notices),
        host: None,
    };
    Wanted::new(sources, node)
}

fn node(owned: Value, mut rest: Value) -> Node {
    rest["metadata"]["name"] = json!("n1");
    rest["metadata"]["annotations"][AGENT_ANNOTATION] =
        json!(AgentInfo::of_this_release("kubelet", &[], &Default::default(), None, None).to_text());
    if !owned.is_null() {
        rest["metadata"]["annotations"]["kube-node-agent/owned"] = json!(owned.to_string());
    }
    serde_json::from_value(rest).unwrap()
}

fn outcome(settings: &str, node: &Node) -> Vec<String> {
    let found = difference(node, &wanted(&format!("mode: kubelet\n{settings}"), Some(node), &[]));
    found.changes.iter().map(Change::field).chain(found.problems.into_keys().map(|it| it.reason().to_owned())).collect()
}

#[test]
fn the_taint_goes_only_from_a_node_that_has_its_identity() {
    let taints = json!([{"key": UNINITIALIZED, "effect": "NoSchedule"}]);
    let status = json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.11"}, {"type": "Hostname", "address": "kubelets"}]});
    let fresh = node(Value::Null, json!({"spec": {"taints": taints}}));
    let done = |id: &str| {
        node(
            json!({"version": 1, "addresses": true}),
            json!({"spec": {"taints": taints, "providerID": id}, "status": status}),
        )
    };
    for (settings, node, expected) in [
        ("providerID: a://b", fresh, vec!["providerID", "ownership annotation", "addresses"]),
        ("providerID: a://b", done("a://b"), vec!["uninitialized taint"]),
        ("providerID: a://b", done("a://old"), vec!["ProviderIDMismatch"]),
        ("", done(""), vec!["NoProviderID"]),
        ("cloudProvider: auto", done(""), vec!["NoProviderID"]),
        ("cloudProvider: none", done(""), vec!["uninitialized taint"]),
        ("cloudProvider: aws", done("a://b"), vec![]),
    ] {
        assert_eq!(outcome(settings, &node), expected, "{settings}");
    }
}

#[test]
fn only_what_the_ownership_annotation_lists_is_removed() {
    let rest = json!({"metadata": {"labels": {"ours": "1", "theirs": "2"}}, "spec": {"unschedulable": true}});
    for (settings, owned, expected) in [
        ("", Value::Null, vec![]),
        ("", json!("garbled"), vec![]),
        ("", json!({"version": 1, "labels": ["ours"], "cordon": true}), vec!["label ours", "cordon"]),
        ("cloudProvider: aws", json!({"version": 1, "labels": ["ours"]}), vec![]),
        ("nodeLabels: new=1", json!({"version": 2, "labels": {"ours": "1"}}), vec!["NewerAgent"]),
    ] {
        assert_eq!(outcome(settings, &node(owned.clone(), rest.clone())), expected, "{settings} {owned}");
    }
}

#[test]
fn the_agent_annotation_goes_with_the_pod_networks_write_if_one_is_to_come() {
    let mut upgraded = node(Value::Null, json!({}));
    let earlier = json!({"version": 1, "release": "0.0.1", "mode": "kubelet"}).to_string();
    upgraded.metadata.annotations = Some([(AGENT_ANNOTATION.to_owned(), earlier)].into());
    assert_eq!(outcome("", &upgraded), ["agent annotation"]);

    let mut wanted = wanted("mode: kubelet\nclusterCIDR: 10.244.0.0/16", Some(&upgraded), &[]);
    assert_eq!(difference(&upgraded, &wanted).changes, []);
    wanted.announcement = wanted::WantedAnnotation::Set("{}".to_owned());
    let stages = Vec::from_iter(difference(&upgraded, &wanted).changes.iter().map(Change::stage));
    assert_eq!(stages, [change::Stage::Status; 2]);
}

#[test]
fn standalone_mode_knows_its_own_node() {
    let info = |machine_id: &str, runtime: &str| {
        let mut info =
            Inventory::new(&Machine { machine_id: machine_id.into(), ..machine() }, &Resources::default(), "v1.34.3")
                .info;
        info.container_runtime_version = runtime.into();
        json!({"status": {"nodeInfo": info}})
    };
    for (owned, rest, ours) in [
        (json!({"version": 1, "machine": "m1"}), json!({}), true),
        (json!({"version": 1, "machine": "m2"}), info("m1", ""), false),
        (json!({"version": 1, "machine": "m1"}), info("m1", "containerd://2"), false),
        (Value::Null, info("m1", ""), true),
        (Value::Null, info("m2", ""), false),
        (Value::Null, json!({}), false),
    ] {
        assert_eq!(
            check_ownership(&node(owned.clone(), rest.clone()), &machine(), None).is_ok(),
            ours,
            "{owned} {rest}"
        );
    }
}

#[test]
fn the_name_comes_from_the_most_binding_source() {
    let machine = Machine { hostname: "host".into(), ..machine() };
    let cloud = crate::cloud::Instance { node_name: Some("cloud".into()), ..Default::default() };
    for (settings, instance, user, expected) in [
        ("mode: kubelet\nnodeName: flag", Some(&cloud), Some("system:node:cert"), "flag"),
        ("mode: kubelet", Some(&cloud), Some("system:node:cert"), "cert"),
        ("mode: kubelet", None, Some("kube-node-agent:cert"), "cert"),
        ("mode: kubelet", Some(&cloud), Some("admin"), "cloud"),
        ("mode: kubelet\nbootstrapKubeconfig: b", None, Some("system:node:cloned"), "host"),
        ("mode: standalone", None, Some("system:node:cert"), "host"),
    ] {
        assert_eq!(node_name(&parse(settings).unwrap(), &machine, instance, user).unwrap(), expected, "{settings}");
    }
}

#[test]
fn on_azure_the_hostname_is_the_nodes_name() {
    let listed =
        vec![NodeAddress::new(AddressType::InternalIP, "192.0.2.11"), NodeAddress::new(AddressType::Hostname, "old")];
    for (provider, expected) in
        [("azure", "Hostname n1, InternalIP 192.0.2.11"), ("aws", "InternalIP 192.0.2.11, Hostname old")]
    {
        let addresses =
            with_hostname(&parse(&format!("cloudProvider: {provider}")).unwrap(), listed.clone(), None, "n1");
        assert_eq!(crate::base::text::join(addresses, ", "), expected);
    }
}

#[test]
fn quantities_are_spelt_as_the_server_stores_them() {
    for (count, text) in
        [(0, "0"), (1023, "1023"), (2 << 20, "2Mi"), (1025 << 10, "1025Ki"), (1_500_000, "1500k"), (1 << 40, "1Ti")]
    {
        assert_eq!(bytes(count).0, text);
    }
    let resources = Resources {
        memory: Some(Capacity { total: 1 << 30, free: 0 }),
        huge_pages: vec![(2 << 20, 24 << 20)],
        ..Resources::default()
    };
    let inventory = Inventory::new(&machine(), &resources, "v1.34.3+k3s1");
    assert_eq!([&inventory.allocatable["memory"].0, &inventory.capacity["hugepages-2Mi"].0], ["900Mi", "24Mi"]);
    assert!(inventory.info.kubelet_version.starts_with("v1.34.3+k3s1.kube-node-agent."));
}

#[test]
fn pressure_starts_at_once_and_clears_after_five_calm_minutes() {
    let capacity = |free| Some(Capacity { total: 1000 << 20, free });
    let calm = Resources {
        cpus: Some(1),
        memory: capacity(100 << 20),
        disk: capacity(100 << 20),
        inodes: capacity(50 << 20),
        pids: capacity(50 << 20),
        huge_pages: Vec::new(),
    };
    for (kind, pressed) in [
        ("MemoryPressure", Resources { memory: capacity(99 << 20), ..calm.clone() }),
        ("DiskPressure", Resources { disk: capacity(99 << 20), ..calm.clone() }),
        ("DiskPressure", Resources { inodes: capacity(49 << 20), ..calm.clone() }),
        ("PIDPressure", Resources { pids: capacity(49 << 20), ..calm.clone() }),
    ] {
        let (mut pressure, start) = (Pressure::default(), Instant::now());
        for (seconds, resources, expected) in
            [(0, &calm, vec![]), (1, &pressed, vec![kind]), (300, &calm, vec![kind]), (301, &calm, vec![])]
        {
            let conditions = pressure.conditions(resources, start + Duration::from_secs(seconds));
            assert_eq!(
                Vec::from_iter(conditions.iter().filter(|it| it.is_unhealthy()).map(|it| it.kind.name())),
                expected
            );
        }
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_node_as_registered_needs_no_change_and_later_only_our_labels_change(
        first in prop::collection::btree_map("[a-d]", "[1-2]", 0..4),
        second in prop::collection::btree_map("[a-d]", "[1-2]", 0..4),
        foreign in prop::collection::btree_map("[x-z]", "[1-2]", 0..3),
    ) {
        let settings = |labels: &BTreeMap<String, String>| format!("mode: standalone\nnodeLabels: {}", json!(labels));
        let mut node: Node = serde_json::from_value(registration(&wanted(&settings(&first), None, &[]), Timestamp::UNIX_EPOCH)).unwrap();
        node.metadata.labels.as_mut().unwrap().extend(foreign);
        prop_assert_eq!(difference(&node, &wanted(&settings(&first), Some(&node), &[])).changes, []);
        let mut labels = first;
        for change in difference(&node, &wanted(&settings(&second), Some(&node), &[])).changes {
            match change {
                Change::Label(key, Some(value)) => drop(labels.insert(key, value)),
                Change::Label(key, None) => prop_assert!(labels.remove(&key).is_some()),
                other => prop_assert!(false, "{other}"),
            }
        }
        prop_assert_eq!(labels, second);
    }
}
