//! The kinds of fault, how a round of them is drawn, and how it is played.

use std::collections::HashSet;
use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lab::{DeadWebhook, RECORDS, Signal, json, wait};

use super::fleet::{API_ADDRESSES, Fleet, NEVER_KILLED, SIZE, is_far, prefixes};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    ApiKilled,
    ApiFrozen,
    ApiAnswers429,
    WatchesExpired,
    ConnectionsDropped,
    EtcdRestored,
    AddressDead,
    ResolverSlow,
    ResolverDead,
    BackendSick,
    WebhookSlow,
    RecordsOff,
    LogStalled,
    AgentKilled,
    LinkFlapped,
    RoutesFlushed,
    TunnelBroken,
    AddressChanged,
    NodeDeleted,
    CidrsSwapped,
    StateFull,
    StateReadOnly,
    StateDamaged,
    NatFlushed,
    RecordDamaged,
}
use Kind::*;

/// At most one of these is in a round.
const FOR_ALL: [Kind; 12] = [
    ApiKilled,
    ApiFrozen,
    ApiAnswers429,
    EtcdRestored,
    WatchesExpired,
    ConnectionsDropped,
    AddressDead,
    ResolverSlow,
    ResolverDead,
    BackendSick,
    WebhookSlow,
    RecordsOff,
];
/// While these last, no Lease can be renewed.
const OUTAGES: [Kind; 4] = [ApiKilled, ApiFrozen, ApiAnswers429, EtcdRestored];
/// For an agent whose watches deliver.
const USUAL_NOTICE_SECONDS: u64 = 5;
/// Only in the history that a restore undoes.
const LOST_CIDR: &str = "10.244.252.0/24";
/// How the addresses end that a damaged record gives. No host has one.
const FALSE_HOST: &str = "198";
const FOR_ONE: [Kind; 14] = [
    LogStalled,
    AgentKilled,
    AgentKilled,
    LinkFlapped,
    RoutesFlushed,
    TunnelBroken,
    AddressChanged,
    NodeDeleted,
    CidrsSwapped,
    StateFull,
    StateReadOnly,
    StateDamaged,
    NatFlushed,
    RecordDamaged,
];
const TUNNEL_DAMAGE: [&str; 5] = [
    "ip link del $tunnel",
    "ip link set $tunnel down",
    "ip address flush dev $tunnel",
    "ip neighbour flush dev $tunnel nud permanent",
    "bridge fdb show dev $tunnel | while read -r mac rest; do bridge fdb del $mac dev $tunnel; done",
];
const FILE_DAMAGE: [&str; 4] = [
    "truncate -s 0 $file",
    "truncate -s 20 $file",
    "head -c 300 /dev/urandom > $file",
    "echo '{\"version\":1}' > $file",
];

#[derive(Clone, Copy)]
struct Fault {
    kind: Kind,
    member: usize,
    /// Picks the variant, the family or the second member.
    choice: usize,
    /// Milliseconds into the round.
    begins: u64,
    ends: u64,
}

/// Draws from shuffled decks, so that every kind comes up early and evenly.
pub struct Dealer {
    random: Rng,
    rounds: usize,
    for_all: Vec<Option<Kind>>,
    for_one: Vec<Kind>,
}

impl Dealer {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), rounds: 0, for_all: Vec::new(), for_one: Vec::new() }
    }

    pub fn has_dealt_every_kind(&self) -> bool {
        self.rounds >= FOR_ALL.len()
    }

    pub fn deal(&mut self) -> Round {
        if self.for_all.is_empty() {
            self.for_all = FOR_ALL.map(Some).into();
            if self.rounds > 0 {
                self.for_all.extend([None; 4]);
            }
            self.random.shuffle(&mut self.for_all);
        }
        self.rounds += 1;
        let mut kinds = Vec::from_iter(self.for_all.pop().flatten());
        for _ in 0..self.random.usize(10..=30) {
            if self.for_one.is_empty() {
                self.for_one = FOR_ONE.into();
                self.random.shuffle(&mut self.for_one);
            }
            kinds.extend(self.for_one.pop());
        }
        let api_goes = matches!(kinds[0], ApiKilled | ApiFrozen | EtcdRestored);
        let mut faults: Vec<Fault> = Vec::new();
        for kind in kinds {
            // Half follow the fault before to its host, since faults that meet find the most.
            let mut member =
                faults.last().filter(|_| self.random.bool()).map_or(self.random.usize(..SIZE), |f| f.member);
            while kind == AgentKilled && NEVER_KILLED.contains(&member) {
                member = self.random.usize(..SIZE);
            }
            let begins = if api_goes && matches!(kind, NodeDeleted | CidrsSwapped | RecordDamaged) {
                0
            } else {
                self.random.u64(1..1000)
            };
            // The longest freezes outlast the deadline of a heartbeat.
            let lasts =
                self.random.u64(..if matches!(kind, ApiFrozen | ApiAnswers429 | ResolverDead) { 8000 } else { 1000 });
            faults.push(Fault { kind, member, choice: self.random.usize(..10_000), begins, ends: begins + lasts });
        }
        Round(faults)
    }
}

/// The route changes that a round justifies. Any other touches a good route.
#[derive(Default)]
pub struct Excuses {
    /// Members that lost their routes.
    pub all_routes_on: HashSet<usize>,
    /// Members whose tunnel was damaged, or lost its address.
    pub tunnel_routes_on: HashSet<usize>,
    /// Members whose Node was deleted, so that they stopped answering probes in its pod CIDRs.
    pub own_range_on: HashSet<usize>,
    /// Members that got other pod CIDRs.
    pub swapped: HashSet<usize>,
    /// Pod CIDRs whose Node changed.
    pub routes_to: HashSet<String>,
}

impl Excuses {
    /// `event` is a line of `ip monitor route` on that member, about `destination`.
    pub fn cover(&self, member: usize, event: &str, destination: &str) -> bool {
        self.all_routes_on.contains(&member)
            || self.tunnel_routes_on.contains(&member) && event.contains("kube-vxlan")
            || self.own_range_on.contains(&member) && event.contains("table local")
            || self.routes_to.contains(destination)
    }

    /// Those that still hold when a watch brings the round's changes late.
    pub fn for_late_news(self) -> Self {
        Self { all_routes_on: HashSet::new(), ..self }
    }
}

pub struct Round(Vec<Fault>);

impl Round {
    pub fn kinds(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|fault| format!("{:?}", fault.kind))
    }

    /// What an agent gets to notice that it is behind, and to install what it has heard.
    pub fn notice(&self) -> Duration {
        Duration::from_secs(match self.0[0].kind {
            // An agent whose only connections to that backend are watches learns of it when one does not end.
            BackendSick => 45,
            // Only packets to the address are lost. What the server sends again holds off TCP's keepalives.
            AddressDead => 45,
            // This takes a failed heartbeat, or TCP's keepalives.
            ConnectionsDropped => 35,
            _ => USUAL_NOTICE_SECONDS,
        })
    }

    /// Whether a watch may bring this round's changes only after the round, when others have brought them already.
    pub fn delays_watches(&self) -> bool {
        self.notice().as_secs() > USUAL_NOTICE_SECONDS
    }

    /// Returns once the passing faults have been lifted. The others last until [`Fleet::mend`].
    pub fn play(&self, fleet: &mut Fleet) -> Excuses {
        let mut moments: Vec<_> = self.0.iter().flat_map(|f| [(f.begins, true, f), (f.ends, false, f)]).collect();
        moments.sort_by_key(|(at, ..)| *at);
        let (start, mut excuses) = (Instant::now(), Excuses::default());
        for (at, begins, fault) in moments {
            sleep(Duration::from_millis(at).saturating_sub(start.elapsed()));
            if begins {
                fault.begin(fleet, &mut excuses);
            } else {
                fault.end(fleet);
            }
            if OUTAGES.contains(&fault.kind) {
                (0..SIZE).for_each(|member| fleet.obstruct(member, begins));
            }
        }
        excuses
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for fault @ Fault { kind, member, begins, ends, .. } in &self.0 {
            let target = match kind {
                CidrsSwapped => format!(" n{} n{}", member + 1, fault.partner() + 1),
                _ if FOR_ALL.contains(kind) => String::new(),
                _ => format!(" n{}", member + 1),
            };
            write!(f, "{kind:?}{target} {begins}-{ends}; ")?;
        }
        Ok(())
    }
}

impl Fault {
    fn partner(&self) -> usize {
        (self.member + 1 + self.choice % (SIZE - 1)) % SIZE
    }

    fn begin(&self, fleet: &mut Fleet, excuses: &mut Excuses) {
        let Self { kind, member, choice, .. } = *self;
        let hosts = fleet.hosts.clone();
        let (host, state, family) = (&hosts[member], &hosts[member].state_dir, choice % 2);
        match kind {
            ApiKilled => fleet.cluster.stop_apiserver(),
            ApiFrozen => fleet.cluster.freeze_apiserver(),
            // The watches that are open would never see a 429.
            ApiAnswers429 => fleet.members.iter().for_each(|member| {
                member.proxy.throttle(true);
                member.proxy.cut();
            }),
            // What happens until they expire is then learnt only from a new list.
            WatchesExpired => fleet.members.iter().for_each(|member| member.proxy.freeze_watches(true)),
            ConnectionsDropped => hosts.iter().for_each(|host| _ = fleet.network.drop_connections(host)),
            EtcdRestored => {
                fleet.cluster.back_up();
                fleet.cluster.write_filler(choice % 2000 + 1);
                fleet.cluster.add_peer("lost", &["192.0.2.199"], &[LOST_CIDR]);
                sleep(Duration::from_millis(200));
                fleet.cluster.stop_apiserver();
                excuses.routes_to.insert(LOST_CIDR.to_owned());
            }
            AddressDead => fleet.network.deaden_api_address(Some(API_ADDRESSES[choice % 2])),
            // The name is looked up only for a new connection.
            ResolverSlow | ResolverDead => {
                fleet.dns.delay(Duration::from_millis(2500));
                fleet.dns.silence(kind == ResolverDead);
                fleet.members.iter().for_each(|member| member.proxy.cut());
            }
            BackendSick => fleet.members.iter().for_each(|member| member.proxy.sicken([500, 503][choice % 2])),
            WebhookSlow => fleet.webhook = Some(DeadWebhook::install(&fleet.cluster, &["nodes", "nodes/status"], 6)),
            RecordsOff => fleet.cluster.switch_records(false),
            NatFlushed => _ = host.sh("nft flush ruleset"),
            RecordDamaged => damage_record(fleet, member, choice),
            LogStalled => fleet.members[member].log.stall(host),
            AgentKilled => {
                fleet.kill_agent(member);
                // Again, somewhere in its start.
                fleet.start_agent(member);
                sleep(Duration::from_millis(choice as u64 % 120));
                fleet.kill_agent(member);
            }
            LinkFlapped => {
                fleet.obstruct(member, true);
                host.sh("ip link set eth0 down");
                excuses.all_routes_on.insert(member);
            }
            RoutesFlushed => {
                host.run("ip -4 route flush table main proto 107 || true; ip -6 route flush table main proto 107");
                excuses.all_routes_on.insert(member);
            }
            TunnelBroken => {
                // An earlier fault may have taken the device away.
                host.run(&format!("tunnel=kube-vxlan{}; {}", 4 + 2 * family, TUNNEL_DAMAGE[choice / 2 % 5]));
                excuses.tunnel_routes_on.insert(member);
            }
            AddressChanged => {
                let old = format!("{}/{}", fleet.addresses(member)[family], [24, 64][family]);
                let part = &mut fleet.members[member].host_parts[family];
                *part = if *part > 100 { *part - 100 } else { *part + 100 };
                // A link that is down has lost its IPv6 address already.
                host.run(&format!("ip address del {old} dev eth0"));
                fleet.configure_uplink(member);
                excuses.all_routes_on.insert(member);
                excuses.routes_to.insert(fleet.pod_cidrs(member)[family].clone());
            }
            NodeDeleted => {
                delete_node(fleet, member, excuses);
            }
            CidrsSwapped => swap_cidrs(fleet, [member, self.partner()], excuses),
            StateFull => _ = host.run(&format!("cat /dev/zero > {state}/filler")),
            StateReadOnly => {
                wait("no file to be open for writing", || host.run(&format!("mount -o remount,ro {state}")).ok());
            }
            StateDamaged => {
                let damage = FILE_DAMAGE[choice % 4];
                host.run(&format!("mount -o remount,rw {state}; for file in {state}/*.json; do {damage}; done"));
                fleet.members[member].has_damaged_list = true;
            }
        }
    }

    fn end(&self, fleet: &mut Fleet) {
        match self.kind {
            ApiKilled => fleet.cluster.start_apiserver(),
            EtcdRestored => {
                fleet.cluster.restore();
                fleet.cluster.start_apiserver();
            }
            RecordsOff => fleet.cluster.switch_records(true),
            ResolverDead => fleet.dns.silence(false),
            ApiFrozen => fleet.cluster.thaw_apiserver(),
            ApiAnswers429 => fleet.members.iter().for_each(|member| member.proxy.throttle(false)),
            WatchesExpired => fleet.members.iter().for_each(|member| {
                member.proxy.expire_watches();
                member.proxy.freeze_watches(false);
            }),
            AgentKilled => fleet.start_agent(self.member),
            LinkFlapped => {
                fleet.hosts[self.member].sh("ip link set eth0 up");
                fleet.configure_uplink(self.member);
                fleet.obstruct(self.member, false);
            }
            _ => {}
        }
    }
}

/// Deletes or garbles it, or has it claim another's ranges or a false address. None of these may move a route.
fn damage_record(fleet: &Fleet, member: usize, choice: usize) {
    let path = format!("{RECORDS}/{}", fleet.hosts[member].name);
    let said =
        |cidrs: [String; 2], addresses: [String; 2]| json!({"version": 1, "podCIDRs": cidrs, "internalIPs": addresses});
    let node = match choice % 4 {
        0 => return drop(fleet.cluster.api("DELETE", &path, &lab::Value::Null)),
        1 => json!("garbled"),
        2 => said(fleet.pod_cidrs((member + 1) % SIZE), fleet.addresses(member)),
        _ => said(fleet.pod_cidrs(member), prefixes(is_far(member)).map(|prefix| format!("{prefix}{FALSE_HOST}"))),
    };
    // There may be no record just now.
    fleet.cluster.api("PATCH", &path, &json!({"data": {"node": node.to_string()}}));
}

/// Returns the deleted Node, or null if it was gone already.
fn delete_node(fleet: &Fleet, member: usize, excuses: &mut Excuses) -> lab::Value {
    excuses.tunnel_routes_on.insert(member);
    excuses.own_range_on.insert(member);
    excuses.routes_to.extend(fleet.pod_cidrs(member));
    let name = &fleet.hosts[member].name;
    let node = fleet.cluster.node(name);
    if !node.is_null() {
        fleet.cluster.delete(&format!("/api/v1/nodes/{name}"));
    }
    node
}

/// Recreates two Nodes with each other's pod CIDRs, while their agents are paused.
fn swap_cidrs(fleet: &mut Fleet, pair: [usize; 2], excuses: &mut Excuses) {
    let signal = |fleet: &Fleet, signal| {
        pair.iter().filter_map(|member| fleet.members[*member].agent.as_ref()).for_each(|agent| agent.signal(signal));
    };
    excuses.swapped.extend(pair);
    signal(fleet, Signal::SIGSTOP);
    let nodes = pair.map(|member| delete_node(fleet, member, excuses));
    let [first, second] = fleet.members.get_disjoint_mut(pair).unwrap();
    std::mem::swap(&mut first.slot, &mut second.slot);
    for (member, mut node) in pair.into_iter().zip(nodes).filter(|(_, node)| !node.is_null()) {
        let (cidrs, old) = (fleet.pod_cidrs(member), node["metadata"].take());
        node["metadata"] = json!({"name": old["name"], "labels": old["labels"], "annotations": old["annotations"]});
        (node["spec"]["podCIDR"], node["spec"]["podCIDRs"]) = (json!(cidrs[0]), json!(cidrs));
        // A registration that was already under way may win.
        let (status, reply) = fleet.cluster.api("POST", "/api/v1/nodes", &node);
        assert!([201, 409].contains(&status), "{reply}");
    }
    signal(fleet, Signal::SIGCONT);
}
