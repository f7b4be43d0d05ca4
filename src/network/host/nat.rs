//! NAT for pod traffic that leaves the cluster range, in one nftables table of our own. Pure.

use ipnet::IpNet;

use crate::base::ip::Family;

pub const TABLE: &str = "kube-node-agent";

/// The table as `nft list` prints it. Only parsed ranges go in, never outside text.
pub fn table(pod_cidrs: &[IpNet], cluster_cidrs: &[IpNet]) -> String {
    let mut rules = String::new();
    for pods in pod_cidrs {
        let family = Family::of_net(*pods);
        let Some(cluster) = family.net_in(cluster_cidrs) else { continue };
        let (ip, multicast) = match family {
            Family::V4 => ("ip", "224.0.0.0/4"),
            Family::V6 => ("ip6", "ff00::/8"),
        };
        rules +=
            &format!("{ip} saddr {pods} {ip} daddr != {cluster} {ip} daddr != {multicast} masquerade fully-random\n");
    }
    let hook = "type nat hook postrouting priority srcnat; policy accept;";
    format!("table inet {TABLE} {{\nchain postrouting {{\n{hook}\n{rules}}}\n}}\n")
}

pub fn rule_count(table: &str) -> usize {
    table.matches("masquerade").count()
}

/// Whether two tables differ in nothing but white space.
pub fn reads_alike(a: &str, b: &str) -> bool {
    a.split_whitespace().eq(b.split_whitespace())
}
