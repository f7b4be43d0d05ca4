//! `--encrypt`, on hosts whose kernels have WireGuard. All are dual-stack, with strict `rp_filter`. A boot is slow, so
//! scenarios share one. The module's name keeps it among what `--skip vm::` leaves out.

mod changeover;
mod cluster_settings;
mod nat;
mod require;

use std::cell::RefCell;

use lab::*;

use crate::support::*;

const STRICT: &str = "echo 1 | tee /proc/sys/net/ipv4/conf/*/rp_filter";

fn prepare(vm: Vm) -> Vm {
    // On a busy machine the guest loads modules more slowly than the agent lets nft run.
    vm.sh(&format!("modprobe --all vxlan nft_chain_nat nft_masq nft_ct; {STRICT}"));
    // At the first IPv4 rule, whoever adds it, Linux splits its local table from the main one and may drop a packet.
    vm.sh("ip rule add priority 1 nop; ip rule del priority 1");
    vm
}

/// The guest nN with its agent, and its pod p at .2 and ::2 of its ranges.
struct Member<'a> {
    vm: &'a Vm,
    /// The cluster's ranges, as a flag, and the second number of those that this Node is in.
    ranges: (&'static str, u8),
    flags: RefCell<String>,
    agent: RefCell<Option<VmProcess<'a>>>,
}

impl<'a> Member<'a> {
    fn start(vm: &'a Vm, flags: &str) -> Member<'a> {
        Member::start_in((DUAL, 244), vm, flags)
    }

    fn start_in(ranges: (&'static str, u8), vm: &'a Vm, flags: &str) -> Member<'a> {
        let member = Member { vm, ranges, flags: RefCell::default(), agent: RefCell::default() };
        member.restart(flags);
        member
    }

    fn restart(&self, flags: &str) {
        self.end(Signal::SIGTERM);
        let ranges = format!("{} --pod-cidr {}", self.ranges.0, self.ranges().join(","));
        self.flags.replace(format!("--mode standalone {ranges} {FOR_PODS} {METRICS} {flags}"));
        self.agent.replace(Some(self.vm.start_agent(&format!("run {}", self.flags.borrow()))));
    }

    fn end(&self, signal: Signal) {
        if let Some(agent) = self.agent.take() {
            agent.signal(signal);
            wait("the agent to end", || !agent.is_running());
        }
    }

    fn number(&self) -> &str {
        &self.vm.name[1..]
    }

    fn ranges(&self) -> [String; 2] {
        let (range, n) = (self.ranges.1, self.number());
        [format!("10.{range}.{n}.0/24"), format!("fd00:{range}:0:{n}::/64")]
    }

    fn pod(&self) -> [String; 2] {
        self.ranges().map(|range| range.replace("0/24", "2").replace("/64", "2"))
    }

    fn start_pod(&self) {
        self.vm.sh("rm -f /var/lib/cni/networks/cbr0/last_reserved_ip.*");
        let (ip, ip6) = self.vm.cni_pod("p");
        assert_eq!([ip, ip6], self.pod());
    }

    fn log(&self) -> String {
        self.agent.borrow().as_ref().unwrap().log()
    }

    /// A command of the agent's, with the service's settings.
    fn command(&self, words: &str) -> Output {
        self.vm.run_agent(&format!("{words} {}", self.flags.borrow()))
    }

    /// The first row about this Node, of `routes` or `probe`.
    fn row(&self, command: &str, node: &str) -> Value {
        let printed = self.command(&format!("{command} -o json")).json();
        printed["peers"].as_array().unwrap().iter().find(|row| row["node"] == node).cloned().unwrap_or_default()
    }

    fn check(&self, name: &str) -> Value {
        let printed = self.command("doctor -o json").json();
        printed["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).cloned().unwrap_or_default()
    }

    /// Not with curl, whose libraries take a guest long to load.
    fn fetch(&self, path: &str) -> Output {
        self.vm.run(&format!("exec busybox wget -q -O - http://{METRICS_ADDRESS}/{path}"))
    }

    #[track_caller]
    fn wait_metric(&self, line: &str) {
        let metrics = || self.fetch("metrics").stdout;
        wait(line, || metrics().lines().any(|found| found.strip_prefix("kube_node_agent_") == Some(line)));
    }

    fn pod_pings(&self, address: &str) -> bool {
        self.vm.run(&format!("exec {IN_POD} ping -n -c 1 -W 1 {} {address}", secret_pattern())).ok()
    }

    #[track_caller]
    fn wait_to_reach(&self, other: &Member) {
        for address in other.pod() {
            wait(&format!("the pod of {} to reach {address}", self.vm.name), || self.pod_pings(&address));
        }
    }

    #[track_caller]
    fn wait_devices(&self, other: &Member, expected: [&str; 2]) {
        let what = format!("the devices from {} to {}", self.vm.name, other.vm.name);
        wait_eq(&what, expected, || other.ranges().map(|range| self.vm.route(&range)["dev"].clone()));
    }

    /// Its pod pings those of the others all the while, and every ping must be answered.
    fn without_loss(&self, others: &[&Member], disturbance: impl FnOnce()) {
        others.iter().for_each(|other| self.wait_to_reach(other));
        // A line in the lab's directory would cost the guest more than the ping does.
        let targets = Vec::from_iter(others.iter().flat_map(|other| other.pod()));
        let ping = |to: &String| {
            let command = format!("exec {IN_POD} ping -n -i 0.1 {} {to} >/run/ping-{to}", secret_pattern());
            self.vm.sh(&format!(": >/run/ping-{to}"));
            self.vm.start("ping", &format!("sh -c '{command}'"))
        };
        let _pings = Vec::from_iter(targets.iter().map(ping));
        let logs = targets.iter().map(|to| move || self.vm.sh(&format!("exec cat /run/ping-{to}")));
        all_answered(&Vec::from_iter(logs), disturbance);
    }
}

const IN_POD: &str = "nsenter --net=/run/netns/p";
const ENCRYPTED: [&str; 2] = ["kube-wg"; 2];

fn announcement(cluster: &Cluster, node: &str) -> Value {
    let text = cluster.node(node)["metadata"]["annotations"]["kube-node-agent/network"].take();
    text.as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// The line of `status` for this Node.
fn status(cluster: &Cluster, node: &str) -> Value {
    let printed = run(&format!("'{}' status -o json --kubeconfig {}", agent_binary(), cluster.node_kubeconfig("n1")));
    printed.json()["nodes"].as_array().unwrap().iter().find(|line| line["node"] == node).cloned().unwrap()
}
