//! Broken connections, expired watches, large clusters and a restless kernel.

use std::collections::BTreeMap;
use std::time::Instant;

use lab::*;

use crate::support::*;

const NODE: &str = "system:node:n1";

/// An agent on n1 that talks through a proxy, and has routes to a crowd.
struct Crowd {
    rig: Rig<1>,
    proxy: Proxy,
    agent: Process,
}

impl Crowd {
    fn new(peers: usize, kilobytes: usize) -> Self {
        let rig = Rig::new([Crowded(1)]);
        let Rig { cluster, hosts: [n1], .. } = &rig;
        cluster.add_crowd(0..peers, kilobytes);
        let proxy = Proxy::start(cluster);
        proxy.enroll(cluster, n1);
        let settings = format!("--cluster-cidr {CROWD_CIDR} --pod-cidr 10.128.0.0/24 {METRICS}");
        let agent = n1.start_agent(&format!("run --mode standalone {settings}"));
        let crowd = Self { rig, proxy, agent };
        wait_within(180, "every route", || crowd.rig.hosts[0].agent_routes().len() == peers + 1);
        wait_eq("the network", "False", || crowd.rig.cluster.condition("n1", "NetworkUnavailable")["status"].clone());
        wait("the watch", || crowd.exchanges(Exchange::is_peer_watch) > 0);
        wait("the Lease", || !crowd.renewed().is_null());
        crowd
    }

    fn exchanges(&self, matches: impl Fn(&Exchange) -> bool) -> usize {
        self.proxy.exchanges().iter().filter(|exchange| matches(exchange)).count()
    }

    fn renewed(&self) -> Value {
        self.rig.cluster.lease("n1")["spec"]["renewTime"].clone()
    }

    fn is_routed(&self, peer: usize) -> bool {
        !self.rig.hosts[0].route(&crowd_member(peer).2).is_null()
    }

    /// The watch delivers in order, so once a new peer is routed the agent has seen all that came before.
    fn join(&self, peer: usize) {
        self.rig.cluster.add_crowd(peer..peer + 1, 1);
        wait("a new peer's route", || self.is_routed(peer));
    }
}

#[test]
fn silently_dropped_connections_are_replaced() {
    sealed(|| {
        let crowd = Crowd::new(100, 1);
        let monitor = crowd.rig.hosts[0].monitor("route");
        assert!(crowd.rig.network.drop_connections(&crowd.rig.hosts[0]) > 0);
        let before = crowd.renewed();
        wait_within(40, "a renewal before the Lease lapses", || crowd.renewed() != before);
        crowd.join(100);

        // A load balancer that has lost its far side still answers keepalives.
        crowd.proxy.drop_connections();
        let before = crowd.renewed();
        wait_within(40, "a renewal before the Lease lapses", || crowd.renewed() != before);
        crowd.join(101);
        assert_eq!(monitor.events().len(), 2, "{:#?}", monitor.events());
    })
}

#[test]
fn an_expired_watch_removes_nothing_until_a_list_is_complete() {
    sealed(|| {
        let crowd = Crowd::new(100, 1);
        let Crowd { rig: Rig { cluster, hosts: [n1], .. }, proxy, .. } = &crowd;
        let monitor = n1.monitor("route");
        let deletions = || Vec::from_iter(monitor.events().into_iter().filter(|event| event.starts_with("Deleted")));
        proxy.freeze_watches(true);
        cluster.delete("/api/v1/nodes/peer-7");
        cluster.add_crowd(102..103, 1);
        proxy.cut_lists(true);
        proxy.expire_watches();
        proxy.freeze_watches(false);
        wait("two lists that break off", || crowd.exchanges(|list| list.is_peer_list() && list.sabotaged) >= 2);
        assert_eq!(crowd.exchanges(|watch| watch.is_peer_watch() && watch.sabotaged), 1);
        assert_eq!(deletions(), [""; 0]);

        proxy.cut_lists(false);
        wait("what the watch missed", || crowd.is_routed(102) && !crowd.is_routed(7));
        crowd.join(103);
        assert_eq!(deletions().len(), 1, "{:#?}", deletions());
    })
}

#[test]
fn five_thousand_large_nodes_are_paged_and_their_updates_cause_no_work() {
    sealed(|| {
        let crowd = Crowd::new(5000, 30);
        let pages: Vec<_> = crowd.proxy.exchanges().into_iter().filter(Exchange::is_peer_list).collect();
        assert!(pages.len() >= 10 && pages.iter().all(|page| page.uri.contains("limit=")), "{pages:#?}");

        // The last request of the start.
        wait_event(&crowd.rig.cluster, "n1", "RouteCreated", &[]);
        crowd.join(5000);
        let monitor = crowd.rig.hosts[0].monitor("route");
        let passes = || scrape(&crowd.rig.hosts[0])["reconcile_seconds_count"];
        let (requests, before) = (crowd.rig.cluster.requests_by(NODE).len(), passes());
        (0..200).for_each(|peer| crowd.rig.cluster.update_crowd_status(peer));
        crowd.join(5001);
        assert_eq!(monitor.events().len(), 1, "{:#?}", monitor.events());
        // The new peer takes one pass, and the slow timer may add another.
        assert!(passes() <= before + 3.0);
        for request in crowd.rig.cluster.requests_by(NODE).split_off(requests) {
            let is_routine = request["objectRef"]["resource"] == "leases" || request["verb"] == "watch";
            assert!(is_routine || is_a_poll(&request), "{request}");
        }
    });
}

/// Runs `unrest` beside an agent, which must move no address and no route because of it.
fn with_a_restless_kernel(unrest: impl FnOnce(&Crowd)) {
    sealed(|| {
        let crowd = Crowd::new(20, 1);
        let monitor = crowd.rig.hosts[0].monitor("route");
        let revisions = crowd.rig.cluster.record("/api/v1/nodes?fieldSelector=metadata.name=n1");
        unrest(&crowd);
        crowd.join(20);
        let ours: Vec<_> = monitor.events().into_iter().filter(|event| event.contains("proto 107")).collect();
        assert_eq!(ours.len(), 1, "{ours:#?}");
        let addresses = crowd.rig.cluster.node("n1")["status"]["addresses"].take();
        assert_eq!(crowd.rig.cluster.addresses("n1", "InternalIP"), [crowd.rig.hosts[0].ip.as_str()]);
        for revision in revisions.events() {
            assert_eq!(revision["object"]["status"]["addresses"], addresses);
        }
    });
}

#[test]
fn links_of_every_kind_are_read_without_complaint() {
    with_a_restless_kernel(|crowd| {
        let Crowd { rig: Rig { hosts: [n1], .. }, agent, .. } = crowd;
        let before = agent.complaints();
        let always =
            ["type veth peer name other", "type bridge", "type vxlan id 9 dstport 4789", "type vxlan external"];
        let where_the_kernel_has_them = [
            "type bond",
            "type vrf table 9",
            "type dummy",
            "type ipip remote 192.0.2.99",
            "type geneve id 9 remote 192.0.2.99",
            "type wireguard",
            "link eth0 type vlan id 9",
            "link eth0 type macvlan",
        ];
        for kind in always.iter().chain(&where_the_kernel_has_them) {
            let added = n1.run(&format!("ip link add odd {kind}"));
            if !added.ok() {
                assert!(!always.contains(kind), "{added:?}");
                continue;
            }
            // A name need not be UTF-8.
            n1.sh(&format!(
                r#"ip link set odd alias {}; ip link property add dev odd altname another-name-for-the-odd-link
               ip link set odd name "$(printf 'odd\377')"; ip link set another-name-for-the-odd-link up"#,
                "x".repeat(250)
            ));
            assert_eq!(n1.run_agent("addresses -o node-ip").success().trim(), n1.ip, "beside {kind}");
            n1.sh(r#"ip link del "$(printf 'odd\377')""#);
        }
        assert_eq!(agent.complaints(), before);
    });
}

#[test]
fn discovery_is_right_while_addresses_come_and_go() {
    with_a_restless_kernel(|crowd| {
        let n1 = &crowd.rig.hosts[0];
        n1.add_nic("crowded", &[]);
        let held: String =
            (0..2000).map(|n| format!("address add 100.64.{}.{}/32 dev crowded\n", n / 250, n % 250)).collect();
        n1.sh(&format!("ip -batch {}", write("addresses.batch", held)));
        let flicker =
            "while ip address add 100.65.0.1/32 dev crowded; do ip address del 100.65.0.1/32 dev crowded; done";
        let churn = n1.start("churn", &format!("sh -c '{flicker}'"));

        // The kernel flags a dump that a change has interrupted, and strace shows what the agent itself received.
        let traced = format!("strace -f -e trace=%network -o {DIR}/trace '{}' addresses -o node-ip", agent_binary());
        let mut interrupted = 0;
        wait_within(180, "twenty runs that met an interrupted dump", || {
            assert_eq!(n1.sh(&traced).trim(), n1.ip, "after {interrupted} interrupted runs");
            if read("trace").contains("NLM_F_DUMP_INTR") {
                interrupted += 1;
            }
            interrupted == 20
        });
        assert!(churn.is_running());
    });
}

#[test]
fn agents_that_start_together_spread_their_retries() {
    const AGENTS: usize = 12;
    const ATTEMPT: usize = 5;
    sealed(|| {
        let Rig { cluster, hosts, .. } = &Rig::<AGENTS>::bare(std::array::from_fn(|n| Near(n as u8 + 1)));
        let proxy = Proxy::start(cluster);
        proxy.throttle(true);
        hosts.iter().for_each(|host| _ = proxy.enroll(cluster, host));
        let _agents: Vec<_> = hosts.iter().map(|host| host.start_agent("run --mode standalone")).collect();

        // For each agent, the seconds between two late attempts at the first request that it repeats so often.
        let pauses = wait_for("every agent to retry", || {
            let (mut attempts, mut pauses) = (BTreeMap::<_, Vec<Instant>>::new(), BTreeMap::new());
            for Exchange { user, uri, at, .. } in proxy.exchanges() {
                let times = attempts.entry((user.clone(), uri)).or_default();
                times.push(at);
                if times.len() == ATTEMPT + 1 {
                    pauses.entry(user).or_insert((at - times[ATTEMPT - 1]).as_secs_f64());
                }
            }
            (pauses.len() == hosts.len()).then(|| Vec::from_iter(pauses.into_values()))
        });
        let (shortest, longest) = pauses.iter().fold((f64::MAX, 0.0), |(low, high), p| (p.min(low), p.max(high)));
        assert!(shortest >= 1.0, "Retry-After was ignored: {pauses:?}");
        assert!(longest > 1.15 * shortest, "the agents retry in step: {pauses:?}");

        proxy.throttle(false);
        wait_eq("every agent to register", hosts.len(), || cluster.list("/api/v1/nodes").len());
    });
}
