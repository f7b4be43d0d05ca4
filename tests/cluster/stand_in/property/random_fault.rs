//! Random ways to break pods' traffic. Some break nothing.

use fastrand::Rng;
use lab::API_IP;

use crate::stand_in::site::HOSTS_PORTS;

const NODES: [&str; 3] = ["n1", "n2", "n3"];
const HOSTS: [[&str; 2]; 3] =
    [["192.0.2.11", "2001:db8::11"], ["192.0.2.12", "2001:db8::12"], ["198.51.100.13", "2001:db8:1::13"]];
const RANGES: [&str; 2] = ["10.244.0.0/16", "fd00:244::/48"];
const NFT: [&str; 2] = ["ip", "ip6"];
const MARK: &str = "0x2000000";
const COMMENT: &str = "the-culprit";

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Host(usize),
    Router,
    /// The one between n1 and n2, whose namespace is the API server's too.
    Switch,
}

pub struct Fault {
    pub place: Place,
    pub script: String,
    pub undo: String,
    /// One of these must show the problem.
    pub nodes: Vec<&'static str>,
    /// What the problem must name.
    pub facts: Vec<String>,
    /// It counts as a fault even if the pods' connections happen to get through.
    pub is_loss: bool,
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn pod_cidr(host: usize, family: usize) -> String {
    [format!("10.244.{}.0/24", host + 1), format!("fd00:244:0:{}::/64", host + 1)][family].clone()
}

/// A script that loads a table with one base chain, which spares the hosts' own connections to the API server.
fn table(family: &str, hook: &str, priority: i32, rule: &str) -> String {
    let spare =
        format!("tcp sport 6443 tcp dport {HOSTS_PORTS} accept; tcp dport 6443 tcp sport {HOSTS_PORTS} accept;");
    let spare = if family == "arp" { "" } else { &spare };
    format!(
        "nft 'table {family} site {{
           chain inner {{ {rule}; }}
           chain outer {{ type filter hook {hook} priority {priority}; {spare} jump inner; }}
         }}'"
    )
}

impl Fault {
    pub fn any(random: &mut Rng) -> Fault {
        let (host, family) = (random.usize(..3), random.usize(..2));
        match random.u8(..12) {
            0..3 => Fault::nftables_rule(random, host, family),
            3..6 => Fault::iptables_rule(random, host, family),
            6 => Fault::link_rule(random, host),
            7 | 8 => Fault::routing(random, host, family),
            9 | 10 => Fault::filter_between(random, family),
            _ => Fault::loss(random, host, family),
        }
    }

    fn on_host(host: usize, script: String, undo: String) -> Fault {
        Fault { place: Place::Host(host), script, undo, nodes: vec![NODES[host]], facts: Vec::new(), is_loss: false }
    }

    fn in_table(host: usize, family: &str, hook: &str, priority: i32, rule: &str) -> Fault {
        let script = table(family, hook, priority, &format!("{rule} comment \"{COMMENT}\""));
        let facts = vec![format!("table {family} site"), "chain inner".to_owned(), COMMENT.to_owned()];
        Fault { facts, ..Fault::on_host(host, script, format!("nft delete table {family} site")) }
    }

    fn nftables_rule(random: &mut Rng, host: usize, family: usize) -> Fault {
        let hook = pick(random, &["prerouting", "input", "forward", "forward", "output", "postrouting"]);
        let table_family = pick(random, &[NFT[family], "inet"]);
        let [rule, _] = matches(random, hook, family);
        let rejects = !hook.ends_with("routing") && random.u8(..4) == 0;
        let rule = format!("{rule} {}", if rejects { "reject" } else { "drop" });
        let priority = pick(random, &[-350, -150, 0, 200]);
        Fault::in_table(host, table_family, hook, priority, &rule).with_marks()
    }

    fn iptables_rule(random: &mut Rng, host: usize, family: usize) -> Fault {
        let program = format!("{}tables-{}", NFT[family], pick(random, &["nft", "legacy"]));
        let places = ["raw PREROUTING", "mangle PREROUTING", "filter INPUT", "filter FORWARD", "mangle FORWARD"];
        let places = [&places[..], &["raw OUTPUT", "filter OUTPUT", "mangle POSTROUTING"]].concat();
        let (table, chain) = pick(random, &places).split_once(' ').unwrap();
        let [_, rule] = matches(random, &chain.to_lowercase(), family);
        let (edit, ports) = (format!("{program} -w -t {table}"), HOSTS_PORTS.replace('-', ":"));
        let script = format!(
            "{edit} -N SITE; {edit} -A SITE -p tcp --sport 6443 --dport {ports} -j RETURN
             {edit} -A SITE -p tcp --dport 6443 --sport {ports} -j RETURN
             {edit} -A SITE {rule} -m comment --comment {COMMENT} -j DROP; {edit} -I {chain} -j SITE"
        );
        let undo = format!("{edit} -D {chain} -j SITE; {edit} -F SITE; {edit} -X SITE");
        let facts = vec![format!("{program}'s table {table}"), "chain SITE".to_owned(), COMMENT.to_owned()];
        Fault { facts, ..Fault::on_host(host, script, undo) }.with_marks()
    }

    /// Marks what comes from pods, as a policy engine might.
    fn with_marks(mut self) -> Fault {
        self.script += &format!(
            "\nnft 'table inet marks {{ chain in {{ type filter hook prerouting priority -400;
               iifname \"kna*\" meta mark set meta mark | {MARK}; }}; }}'"
        );
        self.undo += "; nft delete table inet marks";
        self
    }

    fn link_rule(random: &mut Rng, host: usize) -> Fault {
        let (side, link) =
            (pick(random, &["ingress", "egress"]), pick(random, &["eth0", "kube-vxlan4", "kube-vxlan6"]));
        let rule = pick(random, &["meta l4proto udp drop", "meta l4proto tcp drop", "meta length > 1000 drop"]);
        match random.u8(..4) {
            0 => Fault::in_table(host, "arp", "input", 0, "iifname \"kna*\" drop"),
            _ => Fault::in_table(host, "netdev", &format!("{side} device {link}"), 0, rule),
        }
    }

    fn routing(random: &mut Rng, host: usize, family: usize) -> Fault {
        let (own, other) = (pod_cidr(host, family), pod_cidr((host + random.usize(1..3)) % 3, family));
        let half = other.replace("/24", "/25").replace("/64", "/120");
        let gateway = format!("{}1", HOSTS[host][family].trim_end_matches(|it: char| it.is_ascii_digit()));
        let ip = format!("ip -{}", [4, 6][family]);
        let astray = format!("{ip} route VERB default via {gateway} table 99; {ip} rule VERB");
        let change = pick(
            random,
            &[
                format!("{ip} route VERB blackhole {half}"),
                format!("{ip} route VERB {other} via {gateway} metric 1"),
                format!("{ip} rule VERB to {other} prohibit"),
                format!("{ip} rule VERB from {own} ipproto udp blackhole"),
                format!("{ip} rule VERB from {other} ipproto tcp unreachable"),
                format!("{astray} from {own} lookup 99"),
                format!("{astray} to {own} lookup 99"),
                format!("ip rule VERB from {} to {API_IP} prohibit", RANGES[0]),
                "ip rule VERB to 203.0.113.0/24 blackhole".to_owned(),
            ],
        );
        Fault::on_host(
            host,
            change.replace("VERB", "prepend").replace("rule prepend", "rule add"),
            change.replace("VERB", "del"),
        )
    }

    fn between(place: Place, family: &str, hook: &str, rule: &str, nodes: &[&'static str]) -> Fault {
        let (script, undo) = (table(family, hook, 0, rule), format!("nft delete table {family} site"));
        Fault { place, script, undo, nodes: nodes.to_vec(), facts: Vec::new(), is_loss: false }
    }

    fn filter_between(random: &mut Rng, family: usize) -> Fault {
        let (near, ip) = (random.usize(..2), NFT[family]);
        let side = pick(random, &["saddr", "daddr"]);
        match random.u8(..5) {
            0 => {
                let rule = format!("ip saddr {} tcp dport 6443 drop", HOSTS[near][0]);
                Fault::between(Place::Switch, "ip", "input", &rule, &[NODES[near]])
            }
            1 | 2 => {
                let size = pick(random, &["", "meta length > 1300"]);
                let rule = format!("{ip} {side} {} meta l4proto udp {size} drop", HOSTS[near][family]);
                Fault::between(Place::Router, "inet", "forward", &rule, &[NODES[near], "n3"])
            }
            _ => {
                let kinds = ["meta l4proto tcp", "meta l4proto udp", "meta l4proto icmp", "tcp flags == syn"];
                let kind = pick(random, &[&kinds[..], &["meta l4proto tcp meta length > 1300"]].concat());
                let rule = format!("{ip} {side} {} {kind} drop", pod_cidr(near, family));
                Fault::between(Place::Switch, "bridge", "forward", &rule, &["n1", "n2"])
            }
        }
    }

    fn loss(random: &mut Rng, host: usize, family: usize) -> Fault {
        let (ip, side) = (NFT[family], pick(random, &["saddr", "daddr"]));
        let lose = |of: &str| format!("{ip} {side} {of} meta l4proto {{ tcp, udp }} numgen random mod 3 == 0 drop");
        let fault = match random.u8(..3) {
            0 => Fault::in_table(host, "inet", "prerouting", 0, &lose(&pod_cidr(host, family))),
            1 => Fault::between(Place::Switch, "bridge", "forward", &lose(&pod_cidr(0, family)), &["n1", "n2"]),
            _ => Fault::between(Place::Router, "inet", "forward", &lose(HOSTS[0][family]), &["n1", "n3"]),
        };
        Fault { is_loss: true, ..fault }
    }
}

/// One or two tests of a packet, in nft's words and in iptables'.
fn matches(random: &mut Rng, hook: &str, family: usize) -> [String; 2] {
    let protocol = pick(random, &["tcp", "udp", "tcp", "udp", ["icmp", "ipv6-icmp"][family]]);
    let is_inbound = matches!(hook, "prerouting" | "input") || (hook == "forward" && random.bool());
    let (name, flag) = if is_inbound { ("iifname", "-i") } else { ("oifname", "-o") };
    let link = pick(random, &["kna*", "kube-vxlan*", "eth0"]);
    let (side, option) = pick(random, &[("saddr", "-s"), ("daddr", "-d")]);
    let mut tests = vec![
        [format!("meta l4proto {protocol}"), format!("-p {protocol}")],
        [format!("{name} \"{link}\""), format!("{flag} {}", link.replace('*', "+"))],
        [format!("meta mark & {MARK} != 0"), format!("-m mark --mark {MARK}/{MARK}")],
        ["meta length > 1000".to_owned(), "-m length --length 1001:65535".to_owned()],
        [format!("{} {side} {}", NFT[family], RANGES[family]), format!("{option} {}", RANGES[family])],
    ];
    random.shuffle(&mut tests);
    tests.truncate(random.usize(1..3));
    [0, 1].map(|words| Vec::from_iter(tests.iter().map(|test| test[words].as_str())).join(" "))
}
