//! A private network behind a NAT router on the far switch. Every site has the same two subnets.

use crate::host::Host;
use crate::network::Network;
use crate::process::sh;
use crate::vm::Vm;

const PREFIX: &str = "192.168.1.";
const PREFIX6: &str = "fd11::";
const FIRST_HOST: u8 = 10;

pub struct Site {
    /// Its addresses are the site's public ones.
    pub router: Host,
    number: u8,
}

impl Network {
    /// At first its router only masquerades.
    pub fn site(&self, number: u8) -> Site {
        let bridge = format!("site{number}");
        sh(&format!("ip link add {bridge} type bridge mcast_snooping 0; ip link set {bridge} arp off up"));
        let router = self.far_host(50 + number);
        router.plug("eth1", &[&format!("{PREFIX}1/24"), &format!("{PREFIX6}1/64")], Some(&bridge));
        router.sh("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding");
        let site = Site { router, number };
        site.translate("");
        site
    }
}

impl Site {
    /// Boots the host nN of site N.
    pub fn vm(&self) -> Vm {
        Vm::attach(self.number, &format!("site{}", self.number), PREFIX, PREFIX6, FIRST_HOST)
    }

    /// One-to-one NAT, to the site's host.
    pub fn forward_everything(&self) {
        self.forward_everything_to(FIRST_HOST);
    }

    pub fn forward_everything_to(&self, host: u8) {
        self.translate(&format!("iifname eth0 dnat ip to {PREFIX}{host}; iifname eth0 dnat ip6 to {PREFIX6}{host};"));
    }

    /// Also forgets every UDP flow.
    pub fn forward_nothing(&self) {
        self.translate("");
        self.router.run("conntrack -D -p udp; conntrack -f ipv6 -D -p udp");
    }

    /// As a home router, it drops what comes unasked, and gives a flow a port of its own choice.
    fn translate(&self, forwards: &str) {
        let ports = if forwards.is_empty() { "random" } else { "" };
        self.router.sh(&format!(
            "nft 'table inet site; delete table inet site; table inet site {{
                 chain in {{ type nat hook prerouting priority dstnat; {forwards} }}
                 chain out {{ type nat hook postrouting priority srcnat; oifname eth0 masquerade {ports}; }}
                 chain own {{ type filter hook input priority 0; meta l4proto udp drop; }}
             }}'"
        ));
    }
}
