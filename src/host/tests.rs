//! The host task, with paused time and a scripted host.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::machine::Host;
use super::task::{HostChannels, HostTask, LookRequest};
use crate::base::ip::Family;
use crate::base::testing::{Scratch, pass, with_paused_time};
use crate::cni::host_ports::{Forward, HostPort, Protocol};
use crate::cni::{self, Sweep};
use crate::config::NetworkConfig;
use crate::config::tests::parse;
use crate::faults::{Findings, HostFacts, HostFault};
use crate::firewall::openings::{Edit, Tables};
use crate::firewall::simulator::Firewall;
use crate::health::{Health, Severity};
use crate::network::{Report, Synced, testing};
use crate::nftables::scripted_tables::ScriptedTables;
use crate::peers::LocalNode;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct State {
    /// A fault that the task cannot mend.
    is_link_broken: bool,
    is_forwarding_off: bool,
    is_forwarding_locked: bool,
    looks: usize,
    cannot_install_plugin: bool,
    cannot_read_leases: bool,
    forwards: Vec<Forward>,
    admits_pods: bool,
    cannot_redirect: bool,
    redirections: usize,
    sweeps: usize,
}

#[derive(Clone, Default)]
struct ScriptedHost {
    tables: ScriptedTables,
    state: Rc<RefCell<State>>,
    event: Rc<Notify>,
}

impl ScriptedHost {
    fn announce(&self, is_link_broken: bool) {
        self.state.borrow_mut().is_link_broken = is_link_broken;
        self.event.notify_one();
    }
}

impl Tables for ScriptedHost {
    async fn read(&mut self) -> Firewall {
        Firewall::default()
    }

    async fn apply(&mut self, _: &Edit) -> Result<String, String> {
        unreachable!("acceptForwarding is off")
    }

    async fn changed(&mut self) {
        self.event.notified().await;
    }
}

impl Host for ScriptedHost {
    async fn observe(&mut self, _: &NetworkConfig, _: &Report, firewall: Firewall) -> HostFacts {
        let mut state = self.state.borrow_mut();
        state.looks += 1;
        let not_forwarding = Vec::from_iter(state.is_forwarding_off.then_some(Family::V4));
        let links_not_forwarding = Vec::from_iter(state.is_link_broken.then(|| "eth0".to_owned()));
        HostFacts { firewall, not_forwarding, links_not_forwarding, ..HostFacts::default() }
    }

    fn expire_pods(&mut self) {}

    fn switch_on_forwarding(&mut self, _: Family, _: &BTreeSet<String>) -> Result<(), String> {
        let mut state = self.state.borrow_mut();
        state.is_forwarding_off &= state.is_forwarding_locked;
        if state.is_forwarding_off { Err("read-only".to_owned()) } else { Ok(()) }
    }

    async fn restart_stuck_flows(&mut self, _: &NetworkConfig, _: &Report) -> Result<usize, crate::netlink::Error> {
        Ok(0)
    }

    async fn install_plugin(&mut self, _: &NetworkConfig) -> Result<bool, String> {
        if self.state.borrow().cannot_install_plugin { Err("read-only".to_owned()) } else { Ok(false) }
    }

    async fn begin_sweep(&mut self, _: &[IpNet]) -> Result<Sweep, String> {
        let (state, mut sweep) = (self.state.borrow(), Sweep::default());
        sweep.forwards = state.forwards.clone();
        if state.cannot_read_leases { Err("unreadable".to_owned()) } else { Ok(sweep) }
    }

    async fn redirect_flows(&mut self, _: &Sweep) -> Result<usize, crate::netlink::Error> {
        let mut state = self.state.borrow_mut();
        state.redirections += 1;
        if state.cannot_redirect { Err(crate::netlink::Error::Interrupted) } else { Ok(0) }
    }

    async fn end_sweep(&mut self, _: Sweep, _: &NetworkConfig) -> Result<(), String> {
        self.state.borrow_mut().sweeps += 1;
        Ok(())
    }

    async fn admit_pods(&mut self) -> Result<(), String> {
        self.state.borrow_mut().admits_pods = true;
        Ok(())
    }
}

fn report(pod_cidr: &str, synced: Synced) -> Option<Report> {
    Some(Report { synced, pod_cidrs: vec![pod_cidr.parse().unwrap()], underlays: Vec::new(), ..testing::report() })
}

struct Running {
    health: Rc<Health>,
    reports: watch::Sender<Option<Report>>,
    findings: watch::Receiver<Option<Findings>>,
    looks: mpsc::Sender<LookRequest>,
}

impl Running {
    fn start(host: &ScriptedHost, state: &Scratch) -> Running {
        let settings = format!("clusterCIDR: 10.244.0.0/16\nacceptForwarding: false\ncniConfDir: {:?}", state.path());
        let (config, health) = (parse(&settings).unwrap().network.unwrap(), Rc::new(Health::default()));
        let reports = watch::Sender::new(report("10.244.1.0/24", Synced::Everything));
        let ((looks, requests), (output, findings)) = (mpsc::channel(1), watch::channel(None));
        let channels =
            HostChannels { reports: reports.subscribe(), requests, plugin_calls: None, findings: Some(output) };
        let task = HostTask::new(config, state.path(), host.clone(), host.tables.clone(), health.clone(), channels);
        tokio::task::spawn_local(task.run());
        Running { health, reports, findings, looks }
    }

    fn reasons(&self) -> Vec<&'static str> {
        self.findings.borrow().as_ref().unwrap().all().map(HostFault::reason).collect()
    }

    async fn ask(&self) -> Findings {
        let (request, answer) = oneshot::channel();
        self.looks.send(request).await.unwrap();
        answer.await.unwrap().unwrap()
    }
}

async fn start(host: &ScriptedHost, state: &Scratch) -> (Rc<Health>, watch::Sender<Option<Report>>) {
    let Running { health, reports, .. } = Running::start(host, state);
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
fn no_pod_starts_until_the_plugin_and_the_pods_table_are_in_place() {
    for lacks_plugin in [true, false] {
        with_paused_time(async {
            let (host, state) = (ScriptedHost::default(), Scratch::new());
            host.state.borrow_mut().cannot_install_plugin = lacks_plugin;
            host.tables.pods.borrow_mut().lacks_nft = !lacks_plugin;
            let (health, _reports) = start(&host, &state).await;
            let is_served = || [cni::path(state.path()).exists(), host.state.borrow().admits_pods];
            assert_eq!((is_served(), health.obstacles().len()), ([false; 2], 1));
            host.state.borrow_mut().cannot_install_plugin = false;
            host.tables.pods.borrow_mut().lacks_nft = false;
            pass(10 * SECOND).await;
            assert_eq!((is_served(), health.concerns()), ([true; 2], vec![]));
        })
    }
}

#[test]
fn host_ports_follow_the_leases_and_stay_while_those_cannot_be_read() {
    with_paused_time(async {
        let (host, state) = (ScriptedHost::default(), Scratch::new());
        let port = HostPort { protocol: Protocol::Tcp, host_ip: None, host_port: 80, container_port: 8080 };
        host.state.borrow_mut().forwards = vec![Forward { port, pod: [10, 244, 1, 2].into() }];
        let is_forwarded = || host.tables.pods.borrow().table.as_ref().unwrap().contains("10.244.1.2:8080");
        let _first = start(&host, &state).await;
        assert!(is_forwarded());

        *host.state.borrow_mut() = State { cannot_read_leases: true, ..State::default() };
        let (health, _reports) = start(&host, &state).await;
        pass(60 * SECOND).await;
        assert!(is_forwarded() && health.concerns()[0].severity == Severity::Warning);
        host.state.borrow_mut().cannot_read_leases = false;
        pass(40 * SECOND).await;
        assert!(!is_forwarded() && health.concerns().is_empty());
    })
}

#[test]
fn flows_are_moved_only_for_udp_and_no_lease_is_freed_before_that() {
    with_paused_time(async {
        let (host, state) = (ScriptedHost::default(), Scratch::new());
        let _running = start(&host, &state).await;
        // How many times flows are moved, and leases freed, in the next two sweeps.
        let with = async |protocol: Option<Protocol>, cannot_redirect: bool| {
            let port = |protocol| HostPort { protocol, host_ip: None, host_port: 53, container_port: 53 };
            let forwards = Vec::from_iter(protocol.map(|it| Forward { port: port(it), pod: [10, 244, 1, 2].into() }));
            *host.state.borrow_mut() = State { forwards, cannot_redirect, ..State::default() };
            pass(62 * SECOND).await;
            (host.state.borrow().redirections, host.state.borrow().sweeps)
        };
        assert_eq!(with(Some(Protocol::Tcp), false).await, (0, 2));
        assert_eq!(with(Some(Protocol::Udp), false).await, (1, 2));
        assert_eq!(with(None, true).await, (2, 0));
        assert_eq!(with(None, false).await, (1, 2));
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

fn with_running_task(is_link_broken: bool, test: impl AsyncFnOnce(&ScriptedHost, &mut Running)) {
    with_paused_time(async {
        let (host, state) = (ScriptedHost::default(), Scratch::new());
        host.state.borrow_mut().is_link_broken = is_link_broken;
        let mut agent = Running::start(&host, &state);
        agent.findings.changed().await.unwrap();
        test(&host, &mut agent).await;
    })
}

#[test]
fn a_fault_that_no_event_tells_of_is_posted_and_cleared_in_time() {
    with_running_task(false, async |host, agent| {
        host.state.borrow_mut().is_link_broken = true;
        pass(23 * SECOND).await;
        assert_eq!(agent.reasons(), ["ForwardingOff"]);
        assert_eq!(Vec::from_iter(agent.health.concerns().iter().map(|it| it.severity)), [Severity::Unmet]);
        host.state.borrow_mut().is_link_broken = false;
        pass(20 * SECOND).await;
        assert_eq!((agent.reasons(), agent.health.concerns()), (vec![], vec![]));
    })
}

#[test]
fn a_broken_host_is_never_published_as_sound() {
    with_running_task(true, async |_, agent| assert_eq!(agent.reasons(), ["ForwardingOff"]))
}

#[test]
fn a_fault_that_lasts_a_moment_raises_nothing() {
    with_running_task(false, async |host, agent| {
        host.announce(true);
        pass(SECOND).await;
        host.announce(false);
        pass(60 * SECOND).await;
        assert!(!agent.findings.has_changed().unwrap());
    })
}

#[test]
fn a_storm_of_events_costs_few_looks_and_hides_no_fault() {
    with_running_task(false, async |host, agent| {
        for _ in 0..6000 {
            host.announce(false);
            pass(SECOND / 10).await;
        }
        assert!(host.state.borrow().looks <= 72);
        host.announce(true);
        pass(13 * SECOND).await;
        assert_eq!(agent.reasons(), ["ForwardingOff"]);
    })
}

#[test]
fn a_command_gets_a_fresh_look_and_the_condition_follows() {
    with_running_task(false, async |host, agent| {
        host.state.borrow_mut().is_link_broken = true;
        assert_eq!(agent.ask().await.faults[0].reason(), "ForwardingOff");
        pass(3 * SECOND).await;
        assert_eq!(agent.reasons(), ["ForwardingOff"]);
    })
}

#[test]
fn forwarding_is_a_fault_only_once_it_could_not_be_switched_on() {
    with_running_task(false, async |host, agent| {
        let with_pod_cidr = agent.reports.send_replace(Some(Report { pod_cidrs: Vec::new(), ..testing::report() }));
        *host.state.borrow_mut() = State { is_forwarding_off: true, is_forwarding_locked: true, ..State::default() };
        pass(61 * SECOND).await;
        assert_eq!((agent.reasons(), agent.ask().await.pending[0].reason()), (vec![], "ForwardingOff"));
        agent.reports.send_replace(with_pod_cidr);
        pass(3 * SECOND).await;
        assert_eq!(agent.reasons(), ["ForwardingOff"]);
    })
}
