//! A shorter soak with `encrypt: require`. It runs in guests, since the machine's kernel may have no WireGuard.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::*;

const FAULTS_PER_ROUND: usize = 4;
const POLL: Duration = Duration::from_secs(1);
const IN_POD: &str = "nsenter --net=/run/netns/p";
const METRICS: &str = "127.0.0.1:9107";

#[derive(Clone, Copy, Debug)]
enum Fault {
    AgentKilled,
    KeyReplaced,
    /// The tables are flushed while the agent is dead.
    Unguarded,
    NodeDeleted,
    AddressChanged,
    LinkFlapped,
    ApiFrozen,
    /// A command in the guest, which fails if an earlier fault has removed its object.
    Damage(&'static str),
}

const FAULTS: [Fault; 14] = [
    Fault::AgentKilled,
    Fault::KeyReplaced,
    Fault::Unguarded,
    Fault::NodeDeleted,
    Fault::AddressChanged,
    Fault::LinkFlapped,
    Fault::ApiFrozen,
    Fault::Damage("nft flush ruleset"),
    Fault::Damage("ip route flush proto 107; ip -6 route flush proto 107"),
    Fault::Damage("ip rule flush protocol 107; ip -6 rule flush protocol 107"),
    Fault::Damage("ip link del kube-wg"),
    Fault::Damage("ip link set kube-wg down"),
    Fault::Damage("wg set kube-wg peer $(wg show kube-wg peers | head -n 1) remove"),
    Fault::Damage("wg genkey > /run/key; wg set kube-wg private-key /run/key listen-port 7"),
];

struct Member<'a> {
    vm: &'a Vm,
    agent: VmProcess<'a>,
    /// The last number of its addresses.
    number: u8,
    pod: [String; 2],
}

fn start_agent(vm: &Vm) -> VmProcess<'_> {
    let n = &vm.name[1..];
    vm.start_agent(&format!(
        "run --mode standalone --cluster-cidr 10.244.0.0/16,fd00:244::/48 --pod-cidr 10.244.{n}.0/24,fd00:244:0:{n}::/64 \
         --cni-conf-dir /etc/cni/net.d --encrypt require --metrics-address {METRICS}"
    ))
}

impl<'a> Member<'a> {
    fn start(vm: &'a Vm, number: u8) -> Member<'a> {
        // A busy guest loads modules more slowly than the agent lets nft run.
        vm.sh("modprobe --all wireguard vxlan nft_chain_nat nft_masq nft_ct");
        let agent = start_agent(vm);
        Member { vm, agent, number, pod: vm.cni_pod("p").into() }
    }

    fn restart_after(&mut self, command: &str) {
        assert!(self.agent.is_running(), "the agent of {} ended by itself", self.vm.name);
        self.agent.signal(Signal::SIGKILL);
        wait("the agent to end", || !self.agent.is_running());
        self.vm.sh(command);
        self.agent = start_agent(self.vm);
    }

    fn suffer(&mut self, fault: Fault, cluster: &Cluster) {
        match fault {
            Fault::AgentKilled => self.restart_after("true"),
            Fault::KeyReplaced => self.restart_after("rm -f /var/lib/kube-node-agent/wireguard.json"),
            Fault::Unguarded => self.restart_after("nft flush ruleset"),
            Fault::NodeDeleted => drop(cluster.api("DELETE", &format!("/api/v1/nodes/{}", self.vm.name), &Value::Null)),
            Fault::AddressChanged => {
                self.number ^= 64;
                self.vm.renumber(self.number);
            }
            Fault::LinkFlapped => {
                self.vm.sh("ip link set eth0 down");
                self.vm.renumber(self.number);
            }
            Fault::ApiFrozen => {
                cluster.freeze_apiserver();
                sleep(Duration::from_secs(8));
                cluster.thaw_apiserver();
            }
            Fault::Damage(command) => drop(self.vm.run(command)),
        }
    }
}

fn problem(cluster: &Cluster, members: &[Member]) -> Option<String> {
    for member @ Member { vm, .. } in members {
        // Not with curl, whose libraries take a guest long to load.
        if !vm.run(&format!("exec busybox wget -q -O - http://{METRICS}/readyz")).ok() {
            return Some(format!("{} is not ready", vm.name));
        }
        let mut peers_pods = members.iter().filter(|peer| peer.number != member.number).flat_map(|peer| &peer.pod);
        if let Some(address) = peers_pods.find(|to| !vm.run(&format!("exec {IN_POD} ping -n -c 1 -W 1 {to}")).ok()) {
            return Some(format!("the pod of {} does not reach {address}", vm.name));
        }
    }
    let status = lab::run(&format!("'{}' status --kubeconfig {}", agent_binary(), cluster.admin_kubeconfig));
    (!status.ok()).then_some(status.stdout)
}

fn converge(cluster: &Cluster, members: &[Member], budget: Duration) -> Duration {
    let start = Instant::now();
    loop {
        let Some(problem) = problem(cluster, members) else { return start.elapsed() };
        assert!(start.elapsed() + POLL <= budget, "after {budget:?}: {problem}");
        sleep(POLL);
    }
}

/// Panics if a round is not over within `budget`, or if a pod's packet can ever be read on the wire.
pub fn run(faults: usize, seed: u64, budget: Duration) {
    let network = Network::new();
    let cluster = Cluster::start(&network);
    cluster.let_nodes_watch_nodes();
    cluster.apply_records();
    let guests = [network.vm(1), network.vm(2), network.far_vm(3)];
    guests.iter().for_each(|vm| drop(cluster.enroll_vm(vm)));
    let mut members = Vec::from_iter(guests.iter().zip(11..).map(|(vm, number)| Member::start(vm, number)));
    converge(&cluster, &members, budget);

    let mut pings = Vec::new();
    for (member, next) in members.iter().zip(members.iter().cycle().skip(1)) {
        let ping =
            |to: &String| member.vm.start("ping", &format!("{IN_POD} ping -q -n -i 0.2 {} {to}", secret_pattern()));
        pings.extend(next.pod.iter().map(ping));
    }
    let (capture, mut random) = (Capture::start(), fastrand::Rng::with_seed(seed));
    let (mut deck, mut longest) = (Vec::new(), Duration::ZERO);
    let rounds = faults.div_ceil(FAULTS_PER_ROUND);
    for round in 1..=rounds {
        let readable = capture.secrets_during(|| {
            for _ in 0..FAULTS_PER_ROUND {
                if deck.is_empty() {
                    deck = FAULTS.into();
                    random.shuffle(&mut deck);
                }
                let (fault, member) = (deck.pop().unwrap(), &mut members[random.usize(..guests.len())]);
                println!("seed {seed}, round {round}: {} {fault:?}", member.vm.name);
                member.suffer(fault, &cluster);
            }
            let took = converge(&cluster, &members, budget);
            println!("  converged in {took:.1?}");
            longest = longest.max(took);
        });
        assert_eq!(readable, 0, "pods' packets crossed the wire in plain");
        assert!(pings.iter().all(VmProcess::is_running), "a ping has ended");
    }
    println!(
        "\n{} faults in {rounds} rounds, seed {seed}; longest convergence {longest:.1?}",
        rounds * FAULTS_PER_ROUND
    );
}
