//! The kinds of fault, and what each does.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use lab::{DeadWebhook, RECORDS, Signal, json, wait};

use super::fleet::{API_ADDRESSES, EDITED_RANGE, Fleet, SIZE, is_far, prefixes};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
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
    SettingsEdited,
    ControllersKilled,
    ControllerPaused,
    LogStalled,
    AgentKilled,
    LinkFlapped,
    RoutesFlushed,
    TunnelBroken,
    AddressChanged,
    NodeDeleted,
    NodesRecreated,
    StateFull,
    StateReadOnly,
    StateDamaged,
    FirewallReloaded,
    RecordDamaged,
}
use Kind::*;

/// Only in the history that a restore undoes.
const LOST_CIDR: &str = "10.244.252.0/24";
/// How the addresses end that a damaged record gives. No host has one.
const FALSE_HOST: &str = "198";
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
pub struct Fault {
    pub kind: Kind,
    pub member: usize,
    /// Picks the variant, the family or the second member.
    pub choice: usize,
    /// Milliseconds into the round.
    pub begins: u64,
    pub ends: u64,
}

/// What one round has done. None of it counts in the next.
#[derive(Default)]
pub struct Damage {
    /// The members' pod CIDRs when the round began.
    pub blocks_before: Vec<String>,
    pub killed: HashSet<usize>,
    pub flushed_fences_on: HashSet<usize>,
    pub flushed_tables_on: HashSet<usize>,
    /// Members that lost their routes, or must move them.
    all_routes_on: HashSet<usize>,
    /// Members whose tunnel was damaged, or lost its address.
    tunnel_routes_on: HashSet<usize>,
    /// Members whose Node was deleted, so that they stopped answering probes in its pod CIDRs.
    own_range_on: HashSet<usize>,
    /// Pod CIDRs whose Node changed, and cluster ranges that were edited.
    routes_to: HashSet<String>,
}

impl Damage {
    pub fn before(fleet: &Fleet) -> Damage {
        Damage { blocks_before: fleet.members.iter().flat_map(|it| it.blocks.clone()).collect(), ..Damage::default() }
    }

    /// `event` is a line of `ip monitor route` on that member, about `destination`.
    pub fn explains(&self, member: usize, event: &str, destination: &str) -> bool {
        self.all_routes_on.contains(&member)
            || self.tunnel_routes_on.contains(&member) && event.contains("kube-vxlan")
            || self.own_range_on.contains(&member) && event.contains("table local")
            || self.routes_to.contains(destination)
    }
}

impl Fault {
    pub fn partner(&self) -> usize {
        (self.member + 1 + self.choice % (SIZE - 1)) % SIZE
    }

    pub fn begin(&self, fleet: &mut Fleet, damage: &mut Damage) {
        let Self { kind, member, choice, .. } = *self;
        let hosts = fleet.hosts.clone();
        let (host, state, family) = (&hosts[member], "/var/lib/kube-node-agent", choice % 2);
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
            SettingsEdited => edit_settings(fleet, choice, damage),
            ControllersKilled => fleet.controllers.clear(),
            ControllerPaused => fleet.controllers[choice % 2].signal(Signal::SIGSTOP),
            FirewallReloaded => damage.flushed_tables_on.extend(fleet.reload_firewall(member).then_some(member)),
            RecordDamaged => damage_record(fleet, member, choice),
            LogStalled => fleet.members[member].log.stall(host),
            AgentKilled => {
                fleet.kill_agent(member);
                damage.killed.insert(member);
                // Again, somewhere in its start.
                fleet.start_agent(member);
                sleep(Duration::from_millis(choice as u64 % 120));
                fleet.kill_agent(member);
            }
            LinkFlapped => {
                fleet.obstruct(member, true);
                host.sh("ip link set eth0 down");
                damage.all_routes_on.insert(member);
            }
            RoutesFlushed => {
                let spares_fences = choice % 4 != 0;
                let routes = format!("table main proto 107 {}", if spares_fences { "type unicast" } else { "" });
                host.run(&format!("ip -4 route flush {routes} || true; ip -6 route flush {routes}"));
                damage.all_routes_on.insert(member);
                damage.flushed_fences_on.extend((!spares_fences).then_some(member));
            }
            TunnelBroken => {
                // An earlier fault may have taken the device away.
                host.run(&format!("tunnel=kube-vxlan{}; {}", 4 + 2 * family, TUNNEL_DAMAGE[choice / 2 % 5]));
                damage.tunnel_routes_on.insert(member);
            }
            AddressChanged => {
                let old = format!("{}/{}", fleet.addresses(member)[family], [24, 64][family]);
                let part = &mut fleet.members[member].host_parts[family];
                *part = if *part > 100 { *part - 100 } else { *part + 100 };
                // A link that is down has lost its IPv6 address already.
                host.run(&format!("ip address del {old} dev eth0"));
                fleet.configure_uplink(member);
                damage.all_routes_on.insert(member);
                damage.routes_to.insert(fleet.members[member].blocks[family].clone());
            }
            NodeDeleted => drop(delete_node(fleet, member, damage)),
            NodesRecreated => recreate_nodes(fleet, [member, self.partner()], damage),
            StateFull => _ = host.run(&format!("cat /dev/zero > {state}/filler")),
            StateReadOnly => {
                wait("no file to be open for writing", || host.run(&format!("mount -o remount,ro {state}")).ok());
            }
            StateDamaged => {
                let command = FILE_DAMAGE[choice % 4];
                host.run(&format!("mount -o remount,rw {state}; for file in {state}/*.json; do {command}; done"));
                fleet.members[member].has_damaged_list = true;
            }
        }
    }

    pub fn end(&self, fleet: &mut Fleet) {
        match self.kind {
            ApiKilled => fleet.cluster.start_apiserver(),
            EtcdRestored => {
                fleet.cluster.restore();
                fleet.cluster.start_apiserver();
            }
            RecordsOff => fleet.cluster.switch_records(true),
            SettingsEdited => fleet.cluster.share_settings(&fleet.settings.text()),
            ControllersKilled => fleet.start_controllers(),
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
    let said = |holder: usize, addresses: [String; 2]| json!({"version": 1, "podCIDRs": fleet.members[holder].blocks, "internalIPs": addresses});
    let node = match choice % 4 {
        0 => return drop(fleet.cluster.api("DELETE", &path, &lab::Value::Null)),
        1 => json!("garbled"),
        2 => said((member + 1) % SIZE, fleet.addresses(member)),
        _ => said(member, prefixes(is_far(member)).map(|prefix| format!("{prefix}{FALSE_HOST}"))),
    };
    // There may be no record just now.
    fleet.cluster.api("PATCH", &path, &json!({"data": {"node": node.to_string()}}));
}

/// Agents follow within a minute, or at once on this signal. A misspelt edit is taken back at its end.
fn edit_settings(fleet: &mut Fleet, choice: usize, damage: &mut Damage) {
    let (settings, mut misspelt) = (&mut fleet.settings, "");
    match choice % 4 {
        0 => {
            settings.tunnels_all ^= true;
            damage.all_routes_on.extend(0..SIZE);
        }
        1 => settings.has_low_mtu ^= true,
        2 => {
            settings.has_wide_range ^= true;
            damage.routes_to.extend(EDITED_RANGE.map(String::from));
        }
        _ => misspelt = "rotuing: direct\n",
    }
    fleet.cluster.share_settings(&(settings.text() + misspelt));
    fleet.members.iter().flat_map(|member| &member.agent).for_each(|agent| agent.signal(Signal::SIGHUP));
}

/// Returns the deleted Node, or null if it was gone already.
fn delete_node(fleet: &Fleet, member: usize, damage: &mut Damage) -> lab::Value {
    damage.tunnel_routes_on.insert(member);
    damage.own_range_on.insert(member);
    damage.routes_to.extend(fleet.members[member].blocks.clone());
    let name = &fleet.hosts[member].name;
    let node = fleet.cluster.node(name);
    if !node.is_null() {
        fleet.cluster.delete(&format!("/api/v1/nodes/{name}"));
    }
    node
}

/// Recreates two Nodes with no pod CIDRs, while their agents are paused.
fn recreate_nodes(fleet: &Fleet, pair: [usize; 2], damage: &mut Damage) {
    let signal = |signal| pair.iter().flat_map(|it| &fleet.members[*it].agent).for_each(|agent| agent.signal(signal));
    signal(Signal::SIGSTOP);
    for mut node in pair.map(|member| delete_node(fleet, member, damage)).into_iter().filter(|node| !node.is_null()) {
        let old = node["metadata"].take();
        node["metadata"] = json!({"name": old["name"], "labels": old["labels"], "annotations": old["annotations"]});
        (node["spec"]["podCIDR"], node["spec"]["podCIDRs"]) = (json!(null), json!(null));
        // A registration that was already under way may win.
        let (status, reply) = fleet.cluster.api("POST", "/api/v1/nodes", &node);
        assert!([201, 409].contains(&status), "{reply}");
    }
    signal(Signal::SIGCONT);
}
