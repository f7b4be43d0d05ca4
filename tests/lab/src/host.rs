//! A test host: network, mount and UTS namespaces with an /etc, a /var/lib and an /opt/cni of its own.

use std::fs::File;
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use nix::sched::{CloneFlags, setns};
use serde_json::Value;

use crate::process::{Output, Process, agent_binary, sh, start, write};
use crate::seal::DIR;

/// What a host takes from the machine's /etc.
const COPIED: &str = "alternatives group iproute2 ld.so.cache nsswitch.conf os-release passwd protocols services";

/// The machine may be on a cloud, which a host must not take for its own.
pub(crate) const HIDE_FIRMWARE: &str = "[ ! -d /sys/class/dmi ] || mount -t tmpfs tmpfs /sys/class/dmi";

const FENCE_METRIC: u32 = 2_000_000;

/// A name for the end of a veth pair that stays beside the control plane.
fn spare_link_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("veth{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Makes the folder that holds a host's /etc and /var/lib, and returns its path.
pub(crate) fn make_host_dir(name: &str) -> String {
    let dir = format!("{DIR}/hosts/{name}");
    write(&format!("{dir}/etc/machine-id"), format!("{:032x}\n", fastrand::u128(..)));
    write(&format!("{dir}/etc/hosts"), "127.0.0.1 localhost\n");
    // A resolver that refuses at once: with a silent one, each kubelet status cycle would wait out its timeouts.
    write(&format!("{dir}/etc/resolv.conf"), "nameserver 127.0.0.1\n");
    sh(&format!("mkdir -p {dir}/lib/kube-node-agent; cd /etc; cp -dR {COPIED} {dir}/etc 2>/dev/null || true"));
    dir
}

pub struct Host {
    /// The host name, and the name of its network namespace.
    pub name: String,
    /// The addresses that eth0 was given; empty on an isolated host.
    pub ip: String,
    pub ip6: String,
    /// Holds `etc` and `lib`, which the host sees as /etc and /var/lib. Free for other files.
    pub dir: String,
    /// The agent's default state directory, as seen from anywhere.
    pub state_dir: String,
    /// Keeps the mount and UTS namespaces alive.
    holder: Process,
}

impl Host {
    /// A host with only its loopback interface.
    pub fn isolated(name: &str) -> Self {
        sh(&format!("ip netns add {name}"));
        Host::in_namespace(name)
    }

    /// For a network namespace that `ip netns` knows by this name.
    pub(crate) fn in_namespace(name: &str) -> Self {
        let dir = make_host_dir(name);
        // A new network namespace inherits the machine's IPv4 settings.
        let script = format!(
            "mkdir -p {dir}/sys {dir}/cni
             mount --bind {dir}/etc /etc; mount --bind {dir}/lib /var/lib; mount --bind {dir}/cni /opt/cni
             mount -t sysfs sysfs {dir}/sys; mount --rbind /sys/fs/cgroup {dir}/sys/fs/cgroup
             mount --rbind {dir}/sys /sys; {HIDE_FIRMWARE}
             cd /proc/sys/net/ipv4
             for setting in ip_forward conf/all/rp_filter conf/default/rp_filter; do echo 0 > $setting; done
             hostname {name}; ip link set lo up; echo ready; exec sleep infinity"
        );
        let script = write(&format!("{dir}/boot.sh"), script);
        let enter = format!("nsenter --net=/run/netns/{name} unshare --mount --uts --propagation=slave");
        let holder = start(&format!("{name}-boot"), &format!("{enter} sh -e {script}"));
        holder.wait_for_log("ready");
        holder.forget_log();
        let state_dir = format!("{dir}/lib/kube-node-agent");
        Self { name: name.into(), ip: String::new(), ip6: String::new(), dir, state_dir, holder }
    }

    /// A process that is in the host's namespaces for as long as the host exists.
    pub fn pid(&self) -> u32 {
        self.holder.pid()
    }

    fn shell(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--mount", "--uts", "--target", &self.pid().to_string(), "sh"]);
        command
    }

    /// Runs a shell script, which stops at its first failing command. It starts in `/`.
    pub fn run(&self, script: &str) -> Output {
        Output::of(self.shell(), script)
    }

    /// Runs a shell script that must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script).success()
    }

    /// The entries that `ip -json` prints for `arguments`, with protocols and tables as numbers in strings.
    #[track_caller]
    pub fn ip_json(&self, arguments: &str) -> Vec<Value> {
        serde_json::from_str(&self.sh(&format!("exec ip -json -Numeric {arguments}"))).unwrap_or_default()
    }

    /// Starts one command in the background; `name` names its log.
    pub fn start(&self, name: &str, command: &str) -> Process {
        Process::start(self.shell(), &format!("{}-{name}", self.name), command)
    }

    /// Starts the agent in the background. The shell splits `arguments`.
    pub fn start_agent(&self, arguments: &str) -> Process {
        self.start("agent", &format!("'{}' {arguments}", agent_binary()))
    }

    /// Runs the agent to its end, or for two minutes.
    pub fn run_agent(&self, arguments: &str) -> Output {
        self.run(&format!("exec timeout --signal=KILL 120 '{}' {arguments}", agent_binary()))
    }

    /// Adds an interface that is up, has carrier and leads nowhere. Returns the name of its far end.
    pub fn add_nic(&self, name: &str, addresses: &[&str]) -> String {
        self.plug(name, addresses, None)
    }

    /// Adds addresses to a link, and waits until they can be used.
    pub fn add_addresses(&self, link: &str, addresses: &[&str]) {
        self.sh(&String::from_iter(addresses.iter().map(|address| format!("ip address add {address} dev {link}\n"))));
        self.wait_for_addresses(link);
    }

    /// Even with no duplicate address detection, an IPv6 address is tentative until a kernel thread has come to it.
    pub fn wait_for_addresses(&self, link: &str) {
        let tentative = format!("exec ip -6 address show dev {link} scope global tentative");
        crate::wait("the kernel to take the addresses", || self.sh(&tentative).is_empty());
    }

    pub(crate) fn plug(&self, name: &str, addresses: &[&str], bridge: Option<&str>) -> String {
        let far = spare_link_name();
        let master = bridge.map(|bridge| format!("master {bridge}")).unwrap_or_default();
        sh(&format!(
            "ip link add {far} type veth peer name {name} netns {}
             echo 1 > /proc/sys/net/ipv6/conf/{far}/disable_ipv6; ip link set {far} {master} up",
            self.name
        ));
        self.sh(&bring_up(name, addresses));
        self.wait_for_addresses(name);
        far
    }

    /// The main table's routes, of both families.
    pub fn routes(&self) -> Vec<Value> {
        [self.ip_json("-4 route show"), self.ip_json("-6 route show")].concat()
    }

    /// The routes that carry the agent's protocol number, but for its [fences](Self::fences).
    pub fn agent_routes(&self) -> Vec<Value> {
        self.routes()
            .into_iter()
            .filter(|route| route["protocol"] == "107" && route["metric"] != FENCE_METRIC)
            .collect()
    }

    /// The ranges that the agent keeps from the default route.
    pub fn fences(&self) -> Vec<String> {
        let fences = self.routes().into_iter().filter(|route| route["metric"] == FENCE_METRIC);
        fences.map(|route| route["dst"].as_str().unwrap().to_owned()).collect()
    }

    /// The best route to exactly `cidr`, or null.
    pub fn route(&self, cidr: &str) -> Value {
        let family = if cidr.contains(':') { 6 } else { 4 };
        self.ip_json(&format!("-{family} route show exact {cidr}")).into_iter().next().unwrap_or_default()
    }

    /// Whether one ping is answered within a second. `target` may begin with options.
    pub fn ping(&self, target: &str) -> bool {
        self.run(&format!("exec ping -n -c 1 -W 1 {target}")).ok()
    }

    /// Adds a hand-made pod, attached as the plugin would on the link `kna` and its name, but with no lease.
    pub fn add_pod(&self, name: &str, addresses: &[&str]) -> Pod {
        let mut pod = Host::isolated(name);
        let link = format!("kna{name}");
        self.sh(&format!("ip link add {link} type veth peer name eth0 netns {name}; {}", bring_up(&link, &[])));
        pod.sh(&bring_up("eth0", &[]));
        self.renumber_pod(&mut pod, addresses);
        pod
    }

    /// Gives a pod of [`Host::add_pod`] these addresses, in place of any that it has. Its gateways end in 1.
    pub fn renumber_pod(&self, pod: &mut Pod, addresses: &[&str]) {
        let link = format!("kna{}", pod.name);
        let mut outside = format!("ip address flush dev {link} scope global; ip -6 route flush dev {link} proto 108");
        let mut inside = "ip address flush dev eth0 scope global; ip -6 route flush dev eth0 proto boot".to_owned();
        for ip in addresses {
            let gateway = format!("{}1", ip.trim_end_matches(|c: char| c.is_ascii_hexdigit()));
            outside += &format!(
                "; ip address add {gateway} dev {link} noprefixroute; ip route replace {ip} dev {link} proto 108"
            );
            inside += &format!(
                "; ip address add {ip} dev eth0; ip route add {gateway} dev eth0; ip route add default via {gateway}"
            );
            *(if ip.contains(':') { &mut pod.ip6 } else { &mut pod.ip }) = (*ip).into();
        }
        self.sh(&outside);
        pod.sh(&inside);
        self.wait_for_addresses(&link);
        pod.wait_for_addresses("eth0");
    }

    /// Adds a pod like flannel's: a namespace behind the bridge cni0, which gets address 1 of each subnet.
    pub fn add_bridged_pod(&self, name: &str, addresses: &[&str]) -> Pod {
        let mut pod = Host::isolated(name);
        let link = spare_link_name();
        // With a forward delay, the kernel would announce the port again 15 s later.
        let mut outside = format!(
            "[ -e /sys/class/net/cni0 ] || {{ ip link add cni0 address 02:00:00:00:00:01 type bridge forward_delay 0; {}; }}
             ip link add {link} type veth peer name eth0 netns {name}; ip link set {link} master cni0 up",
            bring_up("cni0", &[])
        );
        let mut inside = bring_up("eth0", addresses);
        for address in addresses {
            let (ip, length) = address.split_once('/').expect("an address with its prefix length");
            let gateway = format!("{}1", ip.trim_end_matches(|c: char| c.is_ascii_hexdigit()));
            outside += &format!("; ip address replace {gateway}/{length} dev cni0");
            inside += &format!("; ip route add default via {gateway}");
            *(if ip.contains(':') { &mut pod.ip6 } else { &mut pod.ip }) = ip.into();
        }
        self.sh(&outside);
        pod.sh(&inside);
        self.wait_for_addresses("cni0");
        pod.wait_for_addresses("eth0");
        pod
    }

    /// Starts to record what `ip monitor` prints for `objects`, such as "route link address".
    pub fn monitor(&self, objects: &str) -> Monitor<'_> {
        let monitor =
            Monitor { host: self, process: self.start("monitor", &format!("ip -oneline monitor rule {objects}")) };
        monitor.catch_up();
        monitor
    }

    /// Runs `body` on a thread in the host's network namespace. Its sockets and threads stay there.
    pub fn inside<T: Send>(&self, body: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/run/netns/{}", self.name)).unwrap();
        let enter_and_run = || {
            setns(namespace, CloneFlags::CLONE_NEWNET).unwrap();
            body()
        };
        thread::scope(|scope| scope.spawn(enter_and_run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Listens on one of the host's addresses, such as "127.0.0.1:0".
    pub fn listen(&self, address: &str) -> TcpListener {
        self.inside(|| TcpListener::bind(address).unwrap())
    }
}

/// Duplicate address detection is off, so that IPv6 works a second sooner.
pub(crate) fn bring_up(link: &str, addresses: &[&str]) -> String {
    let add: String = addresses.iter().map(|address| format!("; ip address add {address} dev {link}")).collect();
    format!("echo 0 > /proc/sys/net/ipv6/conf/{link}/accept_dad; ip link set {link} up{add}")
}

/// A pod is a host like any other.
pub type Pod = Host;

/// A running `ip monitor`.
pub struct Monitor<'a> {
    host: &'a Host,
    process: Process,
}

impl Monitor<'_> {
    /// Every event up to this moment, one a line.
    pub fn events(&self) -> Vec<String> {
        self.catch_up();
        self.process.log().lines().filter(|line| !line.contains("fwmark 0x1ab")).map(String::from).collect()
    }

    /// Events arrive in order, so once a marker has come through, all before it have. Nothing else uses rules.
    fn catch_up(&self) {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let marker = format!("fwmark 0x1ab{:05x}", NEXT.fetch_add(1, Ordering::Relaxed));
        crate::wait("ip monitor to catch up", || {
            self.host.sh(&format!("ip -6 rule add {marker} table 250; ip -6 rule del {marker} table 250"));
            self.process.log().contains(&marker)
        });
    }
}
