//! A test host with a kernel of its own: Debian's, under qemu.
//!
//! It has every module that Debian builds for networks, whatever the machine's kernel lacks, and can do without one.
//! It sees the lab's directory live, and the machine's other files as they were when it first read them. Its writes
//! to those stay in its memory.

mod boot;
mod shell;

use serde_json::Value;

pub use self::shell::VmProcess;

use self::boot::{Hardware, boot};
use self::shell::Shell;
use crate::cluster::Cluster;
use crate::host::{bring_up, make_host_dir};
use crate::network::Network;
use crate::process::{Output, Process, agent_binary, read, sh, write};

/// As a [`crate::Host`]. Dropping it switches it off.
pub struct Vm {
    pub name: String,
    /// The addresses that eth0 was given.
    pub ip: String,
    pub ip6: String,
    /// Holds `etc` and `lib`, which the guest sees as /etc and /var/lib.
    pub dir: String,
    /// The agent's default state directory, as seen from anywhere.
    pub state_dir: String,
    /// What comes before the last number of its addresses.
    prefixes: [String; 2],
    mac: String,
    shell: Shell,
    qemu: Process,
}

impl Network {
    /// Boots the host nN in the place of [`Network::host`].
    pub fn vm(&self, n: u8) -> Vm {
        Vm::attach(n, "lan", "192.0.2.", "2001:db8::", 10 + n)
    }

    /// Boots the host nN in the place of [`Network::far_host`].
    pub fn far_vm(&self, n: u8) -> Vm {
        Vm::attach(n, "far", "198.51.100.", "2001:db8:1::", 10 + n)
    }
}

impl Cluster {
    /// As [`Cluster::enroll`].
    pub fn enroll_vm(&self, vm: &Vm) -> String {
        write(&format!("{}/kubeconfig", vm.state_dir), read(&self.node_kubeconfig(&vm.name)))
    }
}

impl Vm {
    pub(crate) fn attach(n: u8, bridge: &str, prefix: &str, prefix6: &str, last_number: u8) -> Self {
        crate::wait::allow_for_emulation();
        let name = format!("n{n}");
        let dir = make_host_dir(&name);
        sh(&format!(
            "ip tuntap add tap-{name} mode tap
             echo 1 > /proc/sys/net/ipv6/conf/tap-{name}/disable_ipv6; ip link set tap-{name} master {bridge} up"
        ));
        let mac = format!("02:00:00:00:01:{n:02x}");
        let (qemu, shell) = switch_on(&name, &dir, &mac);
        let vm = Self {
            ip: format!("{prefix}{last_number}"),
            ip6: format!("{prefix6}{last_number}"),
            state_dir: format!("{dir}/lib/kube-node-agent"),
            prefixes: [prefix.to_owned(), prefix6.to_owned()],
            mac,
            shell,
            qemu,
            name,
            dir,
        };
        vm.connect(&vm.ip, &vm.ip6);
        vm
    }

    fn connect(&self, ip: &str, ip6: &str) {
        let [prefix, prefix6] = &self.prefixes;
        self.sh(&format!(
            "hostname {}; ip link set lo up; {}
             ip route replace default via {prefix}1; ip route replace default via {prefix6}1",
            self.name,
            bring_up("eth0", &[&format!("{ip}/24"), &format!("{ip6}/64")])
        ));
    }

    /// Cuts the power, boots, and runs a script before eth0 comes up.
    pub fn reboot(&mut self, before_network: &str) {
        self.qemu.kill();
        (self.qemu, self.shell) = switch_on(&self.name, &self.dir, &self.mac);
        self.sh(before_network);
        self.connect(&self.ip, &self.ip6);
    }

    /// Gives eth0 other addresses in the same subnets. The fields keep the first ones.
    pub fn renumber(&self, last_number: u8) {
        let [ip, ip6] = self.prefixes.each_ref().map(|prefix| format!("{prefix}{last_number}"));
        self.sh("ip address flush dev eth0 scope global");
        self.connect(&ip, &ip6);
    }

    /// Runs a shell script, which stops at its first failing command. It starts in `/`.
    pub fn run(&self, script: &str) -> Output {
        self.shell.run(script)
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

    /// The best route to exactly `cidr`, or null.
    pub fn route(&self, cidr: &str) -> Value {
        let family = if cidr.contains(':') { 6 } else { 4 };
        self.ip_json(&format!("-{family} route show exact {cidr}")).into_iter().next().unwrap_or_default()
    }

    /// Whether one ping is answered within a second. `target` may begin with options.
    pub fn ping(&self, target: &str) -> bool {
        self.run(&format!("exec ping -n -c 1 -W 1 {target}")).ok()
    }

    /// Starts one command in the background; `name` names its log.
    pub fn start(&self, name: &str, command: &str) -> VmProcess<'_> {
        self.shell.start(&format!("{}-{name}", self.name), command)
    }

    /// Starts the agent in the background. The shell splits `arguments`.
    pub fn start_agent(&self, arguments: &str) -> VmProcess<'_> {
        self.start("agent", &format!("'{}' {arguments}", agent_binary()))
    }

    /// Runs the agent to its end, or for two minutes.
    pub fn run_agent(&self, arguments: &str) -> Output {
        self.run(&format!("exec timeout --signal=KILL 120 '{}' {arguments}", agent_binary()))
    }

    /// Takes away the file of a module that is not loaded, as if its package were not installed.
    #[track_caller]
    pub fn hide_module(&self, name: &str) {
        self.sh(&format!(
            "[ ! -e /sys/module/{name} ] || {{ echo '{name} is already loaded' >&2; exit 1; }}
             file=$(modinfo --filename {name}); echo $file >/run/hidden-{name}; mv $file $file.hidden"
        ));
    }

    /// Puts a hidden module's file back, and does not load it.
    #[track_caller]
    pub fn restore_module(&self, name: &str) {
        self.sh(&format!("read -r file </run/hidden-{name}; mv $file.hidden $file"));
    }
}

fn switch_on(name: &str, dir: &str, mac: &str) -> (Process, Shell) {
    let serial = format!("{dir}/serial");
    let qemu = boot(&Hardware { name, dir, tap: &format!("tap-{name}"), mac, serial: &serial });
    (qemu, Shell::connect(&serial))
}
