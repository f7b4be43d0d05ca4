//! Debian's real firewalls, with their stock settings, on a host or a guest.

use std::fs;

use crate::host::Host;
use crate::process::{Output, cache_dir, write};
use crate::vm::Vm;
use crate::wait;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Firewall {
    Ufw,
    /// The daemon, with IPv6 and no container.
    Docker,
    /// Debian 12's.
    Firewalld,
    /// Debian 13's, which owns its table. The host gets that release's nft and iptables too.
    OwningFirewalld,
}

/// What a firewall can run on.
pub trait Machine {
    fn run(&self, script: &str) -> Output;
}

impl Machine for Host {
    fn run(&self, script: &str) -> Output {
        Host::run(self, script)
    }
}

impl Machine for Vm {
    fn run(&self, script: &str) -> Output {
        Vm::run(self, script)
    }
}

const BUS: &str = r#"<busconfig>
  <listen>unix:path=/run/dbus/system_bus_socket</listen>
  <policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>"#;

const DOCKERD: &str = "dockerd --storage-driver=vfs --pidfile=/run/docker/pid --host=unix:///run/docker/socket \
                       --bip=172.17.0.1/16 --ipv6 --fixed-cidr-v6=fd00:d0::/64 --experimental --ip6tables";

impl Firewall {
    /// Lays its programs over the machine's /usr, where only that machine sees them. Needs root.
    pub fn install(self, on: &impl Machine) {
        let release = if self == Firewall::OwningFirewalld { "trixie" } else { "bookworm" };
        let root = format!("{}/firewalls-{release}", cache_dir());
        let Ok(root) = fs::canonicalize(&root) else { panic!("{root} is missing: run `make setup`") };
        let root = root.display();
        let settings = match self {
            Firewall::Ufw => {
                format!(
                    "cp -R '{root}/etc/ufw' '{root}/etc/default' /etc; cd /usr/share/ufw; cp ufw.conf iptables/* /etc/ufw"
                )
            }
            // The daemon would raise a limit of the whole kernel.
            Firewall::Docker => "mount --bind -o ro /proc/sys/kernel /proc/sys/kernel".to_owned(),
            Firewall::Firewalld | Firewall::OwningFirewalld => format!(
                "cp -R '{root}/etc/firewalld' /etc; dbus-daemon --fork --config-file={}",
                write("firewalls/bus.conf", BUS)
            ),
        };
        // Hosts share /run, and a guest has its modules mounted beneath /usr.
        on.run(&format!(
            "for own in /run/dbus /run/docker /run/containerd /run/firewalld /var/log; do mkdir -p $own; mount -t tmpfs tmpfs $own; done
             if mountpoint -q /usr/lib/modules; then mkdir /var/log/modules; mount --bind /usr/lib/modules /var/log/modules; fi
             mount -t overlay -o 'lowerdir={root}/usr:/usr' overlay /usr
             if [ -d /var/log/modules ]; then mount --bind /var/log/modules /usr/lib/modules; fi
             {settings}"
        ))
        .success();
    }

    /// Returns when its rules are in force. A daemon ends with the seal, if not before.
    pub fn start(self, on: &impl Machine) {
        let (daemon, is_up) = match self {
            Firewall::Ufw => return drop(on.run("ufw --force enable").success()),
            Firewall::Docker => (DOCKERD, "grep 'API listen' /var/log/daemon"),
            Firewall::Firewalld | Firewall::OwningFirewalld => (
                "firewalld --nofork --nopid --log-target=console",
                // The first test spares a guest many starts of Python.
                "nft list chain inet firewalld filter_FWD_public; firewall-cmd --state",
            ),
        };
        on.run(&format!(": >/var/log/daemon; {daemon} >/var/log/daemon 2>&1 & echo $! >/var/log/pid")).success();
        wait(&format!("{self:?} to start"), || {
            on.run("kill -0 $(cat /var/log/pid) || { cat /var/log/daemon; exit 1; }").success();
            on.run(is_up).ok()
        });
    }

    /// Ends its daemon, if it has one.
    pub fn stop(self, on: &impl Machine) {
        if self != Firewall::Ufw {
            on.run("kill $(cat /var/log/pid)").success();
            wait(&format!("{self:?} to end"), || !on.run("kill -0 $(cat /var/log/pid)").ok());
        }
    }

    /// Has it write its rules again.
    pub fn reload(self, on: &impl Machine) {
        match self {
            Firewall::Ufw => drop(on.run("ufw reload").success()),
            Firewall::Firewalld | Firewall::OwningFirewalld => {
                // As `systemctl reload` does it. A guest would take longer than firewall-cmd waits.
                let table = || on.run("nft --handle list table inet firewalld | head -1").stdout;
                let before = table();
                on.run("kill -HUP $(cat /var/log/pid)").success();
                wait("firewalld to write another table", || ![before.as_str(), ""].contains(&table().as_str()));
                wait("firewalld to end its reload", || !on.run("nft list tables").success().contains("policy_drop"));
            }
            Firewall::Docker => {
                self.stop(on);
                self.start(on);
            }
        }
    }
}
