//! The loop that serves this host's pods, with paused time and a scripted host.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::watch;

use super::edge::Host;
use super::task::HostTask;
use crate::base::ip::Family;
use crate::base::testing::{Scratch, pass, with_paused_time};
use crate::cni;
use crate::config::NetworkConfig;
use crate::config::tests::parse;
use crate::health::Health;
use crate::network::{Availability, Report, Synced};
use crate::nftables::scripted_tables::ScriptedTables;
use crate::peers::LocalNode;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
struct ScriptedHost {
    tables: ScriptedTables,
    run: Rc<Scratch>,
}

impl Host for ScriptedHost {
    fn switch_on_forwarding(&mut self, _: Family, _: &BTreeSet<String>) -> Result<(), String> {
        Ok(())
    }

    fn switch_on_bridge_filter(&mut self, _: &NetworkConfig, _: Family) -> Result<(), String> {
        Ok(())
    }

    async fn release_stale_leases(&mut self, _: &[IpNet]) -> Result<(), String> {
        Ok(())
    }

    async fn restart_stuck_flows(&mut self, _: &NetworkConfig, _: &Report) -> Result<usize, crate::netlink::Error> {
        Ok(0)
    }

    fn cni_target(&self) -> Result<PathBuf, String> {
        Ok(self.run.path().join("cni"))
    }
}

fn report(pod_cidr: &str, synced: Synced) -> Option<Report> {
    Some(Report {
        local: LocalNode::default(),
        synced,
        availability: Availability::Available,
        announcement: None,
        pod_cidrs: vec![pod_cidr.parse().unwrap()],
        pod_mtu: Some(1450),
        advertised_links: BTreeSet::new(),
        underlays: Vec::new(),
        exit_bridges: BTreeSet::new(),
        sample_routes: Vec::new(),
        host_in_cluster_range: None,
    })
}

async fn start(host: &ScriptedHost, state: &Scratch) -> (Rc<Health>, watch::Sender<Option<Report>>) {
    let settings = format!("clusterCIDR: 10.244.0.0/16\nmasquerade: true\ncniConfDir: {:?}", state.path());
    let health = Rc::new(Health::default());
    let task = HostTask::new(
        parse(&settings).unwrap().network.unwrap(),
        state.path(),
        host.clone(),
        host.tables.clone(),
        health.clone(),
    );
    let (reports, receiver) = watch::channel(report("10.244.1.0/24", Synced::Everything));
    tokio::task::spawn_local(task.run(receiver, watch::channel(Some(Default::default())).1));
    pass(SECOND).await;
    (health, reports)
}

#[test]
fn at_rest_nft_runs_every_five_minutes_and_writes_nothing() {
    with_paused_time(async {
        let (host, state) = (ScriptedHost::default(), Scratch::new());
        let (health, _reports) = start(&host, &state).await;
        let listings = host.tables.state.borrow().listings;
        pass(3600 * SECOND).await;
        let firewall = host.tables.state.borrow();
        assert_eq!((firewall.writes, firewall.listings - listings, health.concerns()), (1, 12, vec![]));
    })
}

#[test]
fn a_flushed_table_is_restored_and_counted() {
    with_paused_time(async {
        let (host, state) = (ScriptedHost::default(), Scratch::new());
        let (health, _reports) = start(&host, &state).await;
        let table = host.tables.state.borrow_mut().table.take();
        host.tables.touched.notify_one();
        pass(SECOND).await;
        assert_eq!((&host.tables.state.borrow().table, health.metrics.repairs.get()), (&table, 1));
    })
}

#[test]
fn without_nft_the_agent_is_not_ready_until_it_is_installed() {
    with_paused_time(async {
        let (host, state) = (ScriptedHost::default(), Scratch::new());
        host.tables.state.borrow_mut().lacks_nft = true;
        let (health, _reports) = start(&host, &state).await;
        assert!(health.obstacles()[0].message.contains("install the nftables package"));
        assert!(!cni::path(state.path()).exists(), "pods would start with no NAT");
        host.tables.state.borrow_mut().lacks_nft = false;
        pass(10 * SECOND).await;
        assert_eq!((health.concerns(), host.tables.state.borrow().writes), (vec![], 1));
        assert!(cni::path(state.path()).exists());
    })
}

#[test]
fn a_stored_pod_cidr_replaces_neither_the_table_nor_the_file() {
    with_paused_time(async {
        let (host, state) = (ScriptedHost::default(), Scratch::new());
        let (_, reports) = start(&host, &state).await;
        for (synced, replaces) in [(Synced::Nothing, false), (Synced::OwnNode, true)] {
            reports.send_replace(report("10.244.9.0/24", synced));
            pass(SECOND).await;
            let file = std::fs::read_to_string(cni::path(state.path())).unwrap();
            let table = host.tables.state.borrow().table.clone().unwrap();
            assert_eq!([file, table].map(|text| text.contains("10.244.9.0/24")), [replaces; 2]);
        }
    })
}

#[test]
fn a_table_is_left_alone_until_the_nodes_addresses_are_known() {
    with_paused_time(async {
        let (host, state) = (ScriptedHost::default(), Scratch::new());
        let (_, reports) = start(&host, &state).await;
        let mut known = crate::network::testing::report();
        known.local = LocalNode::decide("n1", Default::default(), &[known.underlays[0].address]);
        let local = LocalNode::decide("n1", Default::default(), &[]);
        let unknown = Report { local, underlays: Vec::new(), ..known.clone() };
        for report in [known.clone(), unknown, known] {
            reports.send_replace(Some(report));
            pass(SECOND).await;
            let firewall = host.tables.state.borrow();
            assert_eq!((firewall.writes, firewall.table.as_ref().unwrap().contains("notrack")), (2, true));
        }
    })
}

#[test]
fn the_shield_is_copied_once_for_each_definition_and_not_for_a_repair() {
    with_paused_time(async {
        let (host, state) = (ScriptedHost::default(), Scratch::new());
        let (_, reports) = start(&host, &state).await;
        host.tables.flush();
        pass(SECOND).await;
        assert_eq!((host.tables.state.borrow().writes, host.tables.state.borrow().copies), (2, 1));
        reports.send_replace(report("10.244.9.0/24", Synced::Everything));
        pass(SECOND).await;
        assert_eq!((host.tables.state.borrow().writes, host.tables.state.borrow().copies), (3, 2));
    })
}

#[test]
fn a_kernel_that_cannot_shield_is_asked_once_and_is_no_fault() {
    with_paused_time(async {
        let (host, state) = (ScriptedHost::default(), Scratch::new());
        host.tables.state.borrow_mut().cannot_shield = true;
        let (health, _reports) = start(&host, &state).await;
        pass(3600 * SECOND).await;
        assert_eq!((host.tables.state.borrow().copies, health.concerns()), (1, vec![]));
    })
}
