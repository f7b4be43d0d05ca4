//! Whatever metadata holds, no mapping panics, and an answer that passes the checks is fit for a Node.

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use super::reply::Reply;
use super::*;
use crate::base::ip::Family;
use crate::base::names;
use crate::base::testing::seeded;

fn odd_text() -> impl Strategy<Value = String> {
    prop_oneof!["(?s).{0,12}", "[-./:_ a-fA-F0-9]{0,20}", "[a-z]{60,70}", "(::|0\\.0\\.0\\.0|2001:db8::)/[0-9]{1,3}"]
}

fn odd_value() -> impl Strategy<Value = Value> {
    let other = prop::sample::select(vec![Value::Null, 0.into(), (-1).into(), Value::Array(Vec::new())]);
    prop_oneof![4 => odd_text().prop_map(Value::from), 1 => other]
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

/// Feeds the body to every provider that reads a whole document.
fn answers(body: &[u8]) -> Vec<Instance> {
    let (settings, previous) = (Settings::for_families(&Family::BOTH), Instance::default());
    let Ok(reply) = Reply::new(String::new(), body) else { return Vec::new() };
    let gce_metadata = reply.json().map(|interfaces| gce::Metadata { interfaces, ..gce::tests::metadata() });
    let mapped = [
        gce_metadata.map(|metadata| gce::describe(&metadata, &settings)),
        reply.json().map(|document| azure::describe(&document)),
        reply.json().map(|metadata| openstack::describe(&metadata, &settings, &[], &previous)),
        reply.yaml().map(|document| hetzner::describe(&document, &settings)),
        reply.json().map(|droplet| digitalocean::describe(&droplet)),
        reply.json().map(|metadata| oracle::describe(&metadata, &settings)),
        reply.json().map(|metadata| linode::describe(&metadata, &settings)),
    ];
    let scaleway = reply.json().and_then(|server| scaleway::describe(&server, &settings, &[], &previous));
    let vultr = reply.json().and_then(|document| vultr::describe(&document));
    mapped.into_iter().flatten().flatten().chain(scaleway).chain(vultr).chain(file::describe(body)).collect()
}

fn assert_fit(answer: Instance) {
    let Ok(instance) = answer.checked() else { return };
    assert!(instance.labels.values().chain(instance.extra_labels.values()).all(|value| names::is_label_value(value)));
    assert!(instance.node_name.as_deref().is_none_or(names::is_dns_subdomain));
    assert!(instance.pod_cidrs.iter().all(|net| *net == net.trunc()));
    assert_eq!(instance.clone().checked(), Ok(instance));
}

const DOCUMENTS: [&str; 10] = [
    gce::tests::INTERFACES,
    azure::tests::DOCUMENT,
    openstack::tests::METADATA,
    hetzner::tests::DOCUMENT,
    digitalocean::tests::DROPLET,
    oracle::tests::METADATA,
    scaleway::tests::SERVER,
    vultr::tests::DOCUMENT,
    linode::tests::METADATA,
    file::tests::DOCUMENT,
];

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn documents_with_an_odd_value(which: Index, place: Index, value in odd_value()) {
        let intact = which.get(&DOCUMENTS);
        prop_assert!(!answers(intact.as_bytes()).is_empty());
        let mut document: Value = serde_json::from_str(intact).unwrap();
        **place.get_mut(&mut leaves(&mut document)) = value;
        answers(document.to_string().as_bytes()).into_iter().for_each(assert_fit);
    }

    #[test]
    fn documents_cut_short_and_continued_with_noise(which: Index, cut: Index, noise: Vec<u8>) {
        let intact = which.get(&DOCUMENTS).as_bytes();
        answers(&[&intact[..cut.index(intact.len())], &noise].concat()).into_iter().for_each(assert_fit);
    }

    #[test]
    fn text_items_with_an_odd_value(place: Index, value in odd_text()) {
        let (mut aws, mut gce) = (aws::tests::metadata(), gce::tests::metadata());
        let mut alibaba = alibaba::tests::metadata();
        let interface = &mut aws.interfaces[0];
        **place.get_mut(&mut [
            &mut aws.id, &mut aws.region, &mut aws.zone, &mut aws.zone_id, &mut aws.local_hostname,
            &mut aws.public_ipv4, &mut aws.prefixes, &mut interface.ipv4s, &mut interface.ipv6s,
            &mut gce.project, &mut gce.name, &mut gce.zone, &mut gce.machine_type,
            &mut alibaba.id, &mut alibaba.region, &mut alibaba.zone, &mut alibaba.elastic_ipv4, &mut alibaba.ipv6s,
        ]) = value;
        let settings = Settings::for_families(&Family::BOTH);
        let mapped = [
            aws::describe(&aws, &settings, &Instance::default()),
            gce::describe(&gce, &settings),
            alibaba::describe(&alibaba, &settings),
        ];
        mapped.into_iter().flatten().for_each(assert_fit);
    }

    #[test]
    fn notices_hold_no_control_characters(kind in odd_text(), time in odd_text()) {
        let schedule = serde_json::json!({"Events": [{"EventType": kind, "NotBefore": time, "Resources": ["vm"]}]});
        let notices = azure::read_notices(&serde_json::from_value(schedule).unwrap(), "vm");
        prop_assert!(!notices[0].message.contains(char::is_control));
    }
}
