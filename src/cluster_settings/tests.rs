//! The steps as a table, and the follower with paused time and a scripted cluster.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use proptest::prelude::*;
use tokio::sync::watch;
use tokio::time::Instant;

use super::source::Cluster;
use super::step::{Refusal, next_step};
use super::usage::Usage;
use super::*;
use crate::api::{self, SettingsSource, SettingsText};
use crate::base::ip::Family;
use crate::base::retry::Backoff;
use crate::base::store;
use crate::base::testing::{Scratch, pass, seeded, with_paused_time};
use crate::config::{Encrypt, HostSettings, NetworkConfig, Place, StoredSettings};
use crate::health::{Health, Readiness};
use crate::node::Warning;

const MINUTE: Duration = Duration::from_secs(60);

fn network(yaml: &str) -> NetworkConfig {
    let range = if yaml.contains("clusterCIDR") { "" } else { "clusterCIDR: 10.244.0.0/16\n" };
    crate::config::tests::parse(&format!("mode: kubelet\n{range}{yaml}")).unwrap().network.unwrap()
}

fn usage() -> Usage {
    let cidrs = [("n1", "10.244.1.0/24"), ("n2", "10.244.200.0/24"), ("stray", "172.16.0.0/24")];
    let machines = [("n1", "10.1.0.11"), ("the API server", "10.246.0.2")];
    Usage {
        pod_cidrs: cidrs.map(|(node, cidr)| (node.into(), cidr.parse().unwrap())).into(),
        machines: machines.map(|(owner, address)| (owner.into(), address.parse().unwrap())).into(),
        families: vec![Family::V4],
        uplink_mtus: vec![(Family::V4, 1500)],
        has_wireguard: true,
        ..Usage::default()
    }
}

#[test]
fn an_edit_that_would_lose_traffic_is_refused() {
    let n2 = || Some("n2".into());
    let (tunnelled, far) = (Usage { tunnelled: n2(), ..usage() }, Usage { off_link: n2(), ..usage() });
    let covers =
        |owner: &str, address: &str| Refusal::Covers { owner: owner.into(), address: address.parse().unwrap() };
    let left_out = Refusal::LeavesOut { node: "n2".into(), cidr: "10.244.200.0/24".parse().unwrap() };
    let wide = "clusterCIDR: 10.244.0.0/14";
    for (now, wanted, usage, expected) in [
        ("", "clusterCIDR: 10.244.0.0/15", usage(), None),
        ("", "clusterCIDR: 10.244.0.0/17", usage(), Some(left_out)),
        ("", wide, usage(), Some(covers("the API server", "10.246.0.2"))),
        (wide, "clusterCIDR: 10.0.0.0/8", usage(), Some(covers("n1", "10.1.0.11"))),
        (wide, &format!("{wide}\nencrypt: require"), usage(), Some(Refusal::RequireAmongHosts([10, 246, 0, 2].into()))),
        ("", "clusterCIDR: 10.244.0.0/16,fd00::/56", usage(), Some(Refusal::NoAddress(Family::V6))),
        ("", "clusterCIDR: 10.244.0.0/16,fd00::/56", Usage { families: Family::BOTH.into(), ..usage() }, None),
        ("", "mtu: 1450", usage(), None),
        ("", "mtu: 1451", usage(), Some(Refusal::MtuTooLarge { mtu: 1451, room: 1450 })),
        ("mtu: 1450", "mtu: 1450\nencrypt: prefer", usage(), Some(Refusal::MtuTooLarge { mtu: 1450, room: 1440 })),
        ("mtu: 9000", "mtu: 9000\nrouting: vxlan", usage(), None),
        ("", "routing: direct", far, Some(Refusal::OffLink("n2".into()))),
        ("cloudProvider: aws", "cloudProvider: aws\nrouting: direct", tunnelled.clone(), Some(Refusal::DirectOnCloud)),
        ("", "routing: off", usage(), Some(Refusal::RoutingOff)),
        ("routing: off", "", usage(), Some(Refusal::RoutingOff)),
        ("", "vxlanPort: 4789\nwireguardPort: 51820", usage(), None),
        ("", "vxlanVNI: 1", tunnelled, Some(Refusal::TunnelInUse("n2".into()))),
        ("encrypt: prefer", "encrypt: prefer\nwireguardPort: 51820", usage(), Some(Refusal::WireguardInUse)),
    ] {
        assert_eq!(next_step(&network(now), Some(&network(wanted)), &usage).err(), expected, "{now} to {wanted}");
    }
}

#[test]
fn a_path_closes_only_once_no_peer_uses_it() {
    let n2 = || Some("n2".into());
    let (prefer, auto) = (&[("encrypt", "prefer")][..], &[("routing", "auto")][..]);
    for (now, wanted, usage, held, closes_a_path) in [
        ("", "encrypt: prefer", usage(), &[][..], false),
        ("", "encrypt: require", usage(), prefer, false),
        ("encrypt: prefer", "encrypt: require", Usage { unencrypted: n2(), ..usage() }, prefer, false),
        ("encrypt: prefer", "encrypt: require", Usage { has_wireguard: false, ..usage() }, prefer, false),
        ("encrypt: prefer", "encrypt: require", usage(), &[], true),
        ("encrypt: require", "", usage(), prefer, false),
        ("encrypt: prefer", "", Usage { requires_encryption: n2(), ..usage() }, prefer, false),
        ("encrypt: prefer", "", usage(), &[], true),
        ("", "routing: vxlan", usage(), &[], false),
        ("routing: vxlan", "routing: direct", Usage { tunnelled: n2(), ..usage() }, auto, false),
        ("", "routing: direct", usage(), &[], true),
    ] {
        let step = next_step(&network(now), Some(&network(wanted)), &usage).unwrap();
        assert_eq!((&step.held[..], step.closes_a_path), (held, closes_a_path), "{now} to {wanted}");
    }
}

proptest! {
    #![proptest_config(seeded(100))]
    /// Hosts look at the cluster's `encrypt` in any order, and it may be edited between any two looks.
    #[test]
    fn no_host_requires_encryption_while_another_has_none(turns in prop::collection::vec((0..4_usize, 0..12_usize), 0..60)) {
        let values = [Encrypt::Off, Encrypt::Prefer, Encrypt::Require];
        let configs = values.map(|value| network(&format!("encrypt: {}", value.name())));
        let (mut hosts, mut wanted) = ([Encrypt::Off; 4], Encrypt::Require);
        let settling = (0..12).map(|turn| (turn % 4, usize::MAX));
        for (host, edit) in turns.into_iter().chain(settling) {
            wanted = values.get(edit).copied().unwrap_or(wanted);
            let peer_with = |value| (0..4).any(|peer| peer != host && hosts[peer] == value).then(|| "peer".into());
            let usage = Usage { unencrypted: peer_with(Encrypt::Off), requires_encryption: peer_with(Encrypt::Require), ..usage() };
            let step = next_step(&configs[hosts[host] as usize], Some(&configs[wanted as usize]), &usage).unwrap();
            hosts[host] = if step.held.is_empty() { wanted } else { Encrypt::Prefer };
            prop_assert!(!(hosts.contains(&Encrypt::Off) && hosts.contains(&Encrypt::Require)), "{hosts:?}");
        }
        prop_assert_eq!(hosts, [wanted; 4]);
    }
}

/// A default worker, whose service starts anew whenever its follower ends.
struct Scripted {
    text: RefCell<SettingsText>,
    usage: RefCell<Usage>,
    /// The API server is out of reach while the settings in force have this key.
    lost_with: Cell<&'static str>,
    is_down: Cell<bool>,
    authorities: Cell<&'static str>,
    running: RefCell<StoredSettings>,
    starts: RefCell<Vec<Instant>>,
    requests: Cell<usize>,
    reread: Rc<tokio::sync::Notify>,
    warnings: watch::Sender<Option<Vec<Warning>>>,
    state: Scratch,
}

impl Cluster for Rc<Scripted> {
    async fn read(&self, source: SettingsSource) -> Result<SettingsText, api::Error> {
        self.requests.set(self.requests.get() + 1);
        if self.is_down.get() || self.running.borrow().in_force.settings.contains_key(self.lost_with.get()) {
            return Err(api::Error::Unreachable { server: String::new(), cause: String::new() });
        }
        let kubeadm = SettingsText::Found("networking: {podSubnet: 10.244.0.0/16}".to_owned());
        Ok(if source == api::KUBEADM_CONFIG { kubeadm } else { self.text.borrow().clone() })
    }

    fn authorities(&self) -> BTreeSet<String> {
        self.authorities.get().split(' ').map(String::from).collect()
    }

    async fn pause(&self, backoff: &mut Backoff, _: &api::Error) {
        pass(backoff.delay()).await;
    }

    async fn usage(&mut self) -> Option<Usage> {
        Some(self.usage.borrow().clone())
    }
}

impl Scripted {
    async fn start(text: SettingsText) -> Rc<Scripted> {
        let script = Rc::new(Scripted {
            text: text.into(),
            usage: usage().into(),
            lost_with: Cell::new(""),
            is_down: Cell::new(false),
            authorities: Cell::new("a"),
            running: RefCell::default(),
            starts: RefCell::default(),
            requests: Cell::new(0),
            reread: Rc::default(),
            warnings: watch::Sender::default(),
            state: Scratch::new(),
        });
        tokio::task::spawn_local(script.clone().serve());
        pass(2 * MINUTE).await;
        script
    }

    async fn serve(self: Rc<Self>) {
        let file = format!("stateDir: {:?}", self.state.path());
        let host = Rc::new(HostSettings::of_file(file.as_bytes(), Place::BesideKubelet).unwrap());
        let mut start = Start::Blocked;
        loop {
            let (health, stored) = (Rc::new(Health::default()), self.running.borrow().clone());
            let follower = Follower {
                cluster: self.clone(),
                host: host.clone(),
                stored,
                start,
                readiness: Readiness::new(health.clone(), "settings"),
                health,
                warnings: self.warnings.clone(),
                reread: self.reread.clone(),
            };
            self.running.replace(follower.run().await);
            self.starts.borrow_mut().push(Instant::now());
            start = Start::Running;
        }
    }

    fn edit(&self, text: &str) {
        self.text.replace(SettingsText::Found(text.to_owned()));
    }

    fn value(&self, key: &str) -> String {
        self.running.borrow().in_force.settings.get(key).cloned().unwrap_or_default()
    }

    fn reasons(&self) -> Vec<String> {
        self.warnings.borrow().iter().flatten().map(|warning| warning.reason.clone()).collect()
    }
}

#[test]
fn a_new_worker_waits_for_settings_that_it_can_read_and_use() {
    with_paused_time(async {
        for text in [SettingsText::Forbidden, SettingsText::NoKey, SettingsText::Found("encrpyt: require".into())] {
            let script = Scripted::start(text).await;
            assert_eq!(script.starts.borrow().len(), 0);
            script.edit("encrypt: require");
            pass(Duration::from_secs(8)).await;
            assert_eq!((script.value("encrypt").as_str(), script.starts.borrow().len()), ("require", 1));
        }
    })
}

#[test]
fn an_edit_is_followed_within_a_minute_and_stored_and_a_bad_one_changes_nothing() {
    with_paused_time(async {
        let script = Scripted::start(SettingsText::NoConfigMap).await;
        script.edit("mtu: 1400");
        pass(Duration::from_secs(50)).await;
        assert_eq!(script.value("mtu"), "1400");
        let found = |text: &str| SettingsText::Found(text.to_owned());
        for bad in
            [found("mut: 1300"), found("clusterCIDR: 10.9.0.0/16"), SettingsText::NoConfigMap, SettingsText::Forbidden]
        {
            script.text.replace(bad);
            pass(5 * MINUTE).await;
            assert_eq!(script.reasons(), ["SettingsRefused"]);
            script.edit("# The same.\nmtu: 1400");
            pass(MINUTE).await;
            assert_eq!((script.reasons().len(), script.starts.borrow().len()), (0, 2));
        }
        let stored: StoredSettings = store::load(script.state.path()).await.unwrap();
        assert_eq!((&stored.in_force, stored.previous), (&script.running.borrow().in_force, None));
        script.requests.set(0);
        pass(60 * MINUTE).await;
        assert!(script.requests.get() <= 2 * 81, "{}", script.requests.get());
    })
}

#[test]
fn require_comes_only_after_every_peer_has_been_encrypted_for_a_while() {
    with_paused_time(async {
        let script = Scripted::start(SettingsText::NoConfigMap).await;
        script.usage.borrow_mut().unencrypted = Some("n2".into());
        script.edit("encrypt: require");
        pass(30 * MINUTE).await;
        assert_eq!((script.value("encrypt").as_str(), script.reasons()), ("prefer", vec!["SettingsPending".into()]));
        script.usage.borrow_mut().unencrypted = None;
        pass(Duration::from_secs(14)).await;
        assert_eq!(script.value("encrypt"), "prefer");
        pass(MINUTE).await;
        assert_eq!((script.value("encrypt").as_str(), script.reasons().len()), ("require", 0));
    })
}

#[test]
fn an_edit_that_loses_the_server_is_undone_once_and_may_be_tried_again() {
    with_paused_time(async {
        let script = Scripted::start(SettingsText::NoConfigMap).await;
        script.lost_with.set("mtu");
        script.edit("mtu: 1400");
        pass(60 * MINUTE).await;
        assert_eq!((script.value("mtu").as_str(), script.starts.borrow().len()), ("", 3));
        assert_eq!(script.reasons(), ["SettingsRefused"]);
        script.lost_with.set("");
        for text in ["", "mtu: 1400"] {
            script.edit(text);
            pass(MINUTE).await;
        }
        assert_eq!(script.value("mtu"), "1400");
    })
}

#[test]
fn agents_that_started_together_do_not_follow_an_edit_together() {
    with_paused_time(async {
        let starting = (0..100).map(|_| Scripted::start(SettingsText::NoConfigMap));
        let fleet = futures_util::future::join_all(starting).await;
        fleet.iter().for_each(|script| script.edit("mtu: 1400"));
        pass(MINUTE).await;
        let times = Vec::from_iter(fleet.iter().map(|script| script.starts.borrow()[1]));
        let near =
            |time: &Instant| times.iter().filter(|it| (*time..*time + Duration::from_secs(5)).contains(it)).count();
        assert!(times.iter().map(near).max() < Some(45));
    })
}

#[test]
fn an_outage_that_begins_with_an_edit_only_delays_it() {
    with_paused_time(async {
        let script = Scripted::start(SettingsText::NoConfigMap).await;
        script.edit("mtu: 1400");
        while script.value("mtu").is_empty() {
            pass(Duration::from_secs(1)).await;
        }
        script.is_down.set(true);
        pass(2 * MINUTE).await;
        assert_eq!(script.value("mtu"), "");
        script.is_down.set(false);
        pass(MINUTE).await;
        assert_eq!((script.value("mtu").as_str(), script.reasons().len()), ("1400", 0));
    })
}

#[test]
fn a_signal_during_an_outage_is_obeyed_when_that_ends() {
    with_paused_time(async {
        let script = Scripted::start(SettingsText::NoConfigMap).await;
        script.is_down.set(true);
        script.edit("mtu: 1400");
        script.reread.notify_one();
        pass(Duration::from_secs(5)).await;
        script.is_down.set(false);
        pass(Duration::from_secs(10)).await;
        assert_eq!(script.value("mtu"), "1400");
    })
}

#[test]
fn settings_outlast_a_new_certificate_authority_but_not_a_move_to_another_cluster() {
    with_paused_time(async {
        let script = Scripted::start(SettingsText::Found("mtu: 1400\nclusterCIDR: 10.9.0.0/16".into())).await;
        script.text.replace(SettingsText::NoConfigMap);
        for (authorities, mtu, warnings) in [("a b", "1400", 1), ("b", "1400", 1), ("c", "", 0)] {
            script.authorities.set(authorities);
            pass(2 * MINUTE).await;
            assert_eq!((script.value("mtu").as_str(), script.reasons().len()), (mtu, warnings), "{authorities}");
        }
        assert_eq!(script.running.borrow().in_force.kubeadm["clusterCIDR"], "10.244.0.0/16");
    })
}
