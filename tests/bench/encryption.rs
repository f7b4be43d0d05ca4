//! Encryption, in guests, since the machine's kernel may have no WireGuard. Their processors are emulated, so only the
//! ratios mean anything.

use std::time::{Duration, Instant};

use lab::*;

use crate::measure::{OWN_CIDR, median};
use crate::table::{Table, bytes, ratio, time};

const REPEATS: usize = 3;
const TRANSFER_MIB: usize = 24;

pub fn main(peers: usize) -> ! {
    sealed_main(3000, || {
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.let_nodes_watch_nodes();
        let guests = [network.vm(1), network.vm(2)];
        for vm in &guests {
            cluster.enroll_vm(vm);
            vm.sh("modprobe --all wireguard nft_ct");
        }
        let mut table = Table::default();
        table.begin_column(&format!("{peers} Nodes"));
        data_path(&guests, &mut table);
        for name in ["n1", "n2"] {
            cluster.delete(&format!("/api/v1/nodes/{name}"));
        }
        many_peers(&cluster, &guests[0], peers, &mut table);
        println!("\n{table}");
    })
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// It is timed, so it asks more often than `wait` does of a guest.
fn wait_until_ready(vm: &Vm) {
    let start = Instant::now();
    while !run(&format!("curl -sf -m 60 http://{}:9107/readyz", vm.ip)).ok() {
        assert!(start.elapsed().as_secs() < 240, "{} was never ready", vm.name);
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn data_path(guests: &[Vm; 2], table: &mut Table) {
    let [n1, n2] = guests;
    let _sink = n2.start("sink", "socat TCP-LISTEN:7000,fork 'EXEC:wc -c'");
    let transfer = || {
        let script = format!("head -c {TRANSFER_MIB}M /dev/zero | socat -t 60 - TCP:10.128.2.0:7000");
        timed(|| assert_eq!(n1.sh(&script).trim(), (TRANSFER_MIB << 20).to_string()))
    };
    let (mut alone, mut prefer, mut require) = (Vec::new(), Vec::new(), Vec::new());
    let mut agent_cpu = Vec::new();
    for _ in 0..5 {
        for (encrypt, times) in [("require", &mut require), ("prefer", &mut prefer)] {
            let agents = guests.each_ref().map(|vm| {
                let ranges = format!("--cluster-cidr {CROWD_CIDR} --pod-cidr 10.128.{}.0/24", &vm.name[1..]);
                vm.start_agent(&format!(
                    "run --mode standalone {ranges} --encrypt {encrypt} --metrics-address 0.0.0.0:9107"
                ))
            });
            guests.iter().for_each(wait_until_ready);
            wait("the tunnel", || n1.ping("10.128.2.0"));
            std::thread::sleep(Duration::from_secs(3));
            let cpu = || -> u64 {
                n1.sh(&format!("cut -d' ' -f1 /proc/{}/schedstat", agents[0].pid())).trim().parse().unwrap()
            };
            let before = cpu();
            times.push(transfer());
            agent_cpu.push(Duration::from_nanos(cpu() - before));
            agents.iter().for_each(|agent| assert_eq!(agent.stop(), 0));
        }
        alone.push(transfer());
    }
    let spread = ratio(*alone.iter().max().unwrap(), *alone.iter().min().unwrap());
    let alone = median(alone);
    table.add(&format!("{TRANSFER_MIB} MiB over TCP through WireGuard, with no agent running"), "", time(alone));
    table.add("… the slowest of those to the fastest", "", spread);
    table.add("… with agents and `prefer`, ratio to that", "", ratio(median(prefer), alone));
    table.add("… with agents and the guard of `require`", "", ratio(median(require), alone));
    table.add("… the sending agent's CPU meanwhile, as a share of that time", "", ratio(median(agent_cpu), alone));
}

fn many_peers(cluster: &Cluster, vm: &Vm, peers: usize, table: &mut Table) {
    let keys: Vec<String> =
        sh(&format!("for n in $(seq {peers}); do wg genkey; done")).lines().map(String::from).collect();
    let announcement = |key: &str| {
        let mut announcement = crowd_announcement();
        (announcement["encrypt"], announcement["wireguard"]) = (json!("require"), json!({"key": key, "port": 51873}));
        announcement
    };
    cluster.add_crowd_announcing(0..peers, 1, &|number| announcement(&keys[number]));
    let mut config = format!("[Interface]\nListenPort=51873\nPrivateKey={}", sh("wg genkey"));
    let mut batch = "link set wg0 up\n".to_owned();
    for ((_, ip, cidr), key) in (0..peers).map(crowd_member).zip(&keys) {
        config += &format!("[Peer]\nPublicKey={key}\nEndpoint={ip}:51873\nAllowedIPs={cidr}\n");
        batch += &format!("route add {cidr} dev wg0\n");
    }
    vm.sh(&format!("cp {} {} /run", write("wg0.conf", config), write("wg0.batch", batch)));
    vm.sh("ip address add 198.18.0.11/16 dev eth0");
    let settings = format!(
        "--mode standalone --cluster-cidr {CROWD_CIDR} --pod-cidr {OWN_CIDR} --encrypt require --node-ip 198.18.0.11"
    );
    let assert_all = |link: &str| {
        let counts = vm.sh(&format!("wg show {link} peers | wc -l; ip route show dev {link} | wc -l"));
        assert_eq!(counts, format!("{peers}\n{peers}\n"));
    };

    // The kernel takes a minute to delete a device with so many peers.
    let set_aside = |link: &str, round: usize| {
        vm.sh(&format!("ip link set {link} down; ip link set {link} name old{round}-{link}"))
    };

    let (mut ours, mut listed, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..REPEATS {
        if round > 0 {
            set_aside("kube-wg", round);
        }
        vm.run_agent(&format!("cleanup {settings}")).success();
        let script = "ip link add wg0 type wireguard; wg setconf wg0 /run/wg0.conf; ip -batch /run/wg0.batch";
        theirs.push(timed(|| drop(vm.sh(script))));
        assert_all("wg0");
        set_aside("wg0", round);
        let start = Instant::now();
        let agent = vm.start_agent(&format!("run {settings} --metrics-address 0.0.0.0:9107"));
        while !agent.log().contains("Node peer-") && start.elapsed().as_secs() < 240 {
            std::thread::sleep(Duration::from_millis(20));
        }
        listed.push(start.elapsed());
        wait_until_ready(vm);
        ours.push(start.elapsed());
        assert_all("kube-wg");
        agent.stop();
    }
    let (ours, theirs) = (median(ours), median(theirs));
    table.add("Start to ready, with every peer encrypted", "", time(ours));
    table.add("… `wg setconf` plus `ip -batch`", "", time(theirs));
    table.add("… ratio to those", "≤ 1.5", ratio(ours, theirs));
    table.add("… of that, for starting, listing the Nodes and routing them", "", ratio(median(listed), theirs));

    let agent = vm.start_agent(&format!("run {settings} --metrics-address 0.0.0.0:9107"));
    wait_until_ready(vm);
    let strace = vm.start("strace", &format!("strace -yy -e trace=sendto -s 0 -p {}", agent.pid()));
    strace.wait_for_line(&["attached"]);
    let dump =
        || vm.sh("wg show kube-wg dump; ip route").lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
    let before = dump();
    let annotations = json!({"kube-node-agent/network": announcement(sh("wg genkey").trim()).to_string()});
    cluster.patch("/api/v1/nodes/peer-0", &json!({"metadata": {"annotations": annotations}}));
    agent.wait_for_line(&["kube-wg", "Node peer-0"]);
    strace.stop();
    let log = strace.log();
    let sent = log
        .lines()
        .filter(|line| line.contains("GENERIC"))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok());
    table.add("Peers and routes that change with one peer's key", "1", dump().difference(&before).count().to_string());
    table.add("… sent to WireGuard for that", "", bytes(sent.sum()));
    let peak = vm.sh(&format!("awk '/VmHWM/ {{ print $2 / 1024 }}' /proc/{}/status", agent.pid()));
    table.add("Peak memory, after a restart", "", crate::table::mib(peak.trim().parse().unwrap()));
}
