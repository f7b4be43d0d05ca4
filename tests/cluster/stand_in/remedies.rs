//! `doctor`'s remedies under real firewalls, which the agent is told to leave alone.

use std::collections::BTreeSet;

use lab::*;

use super::site::{Site, Worker};
use crate::support::*;

const HANDS_OFF: &str = "--accept-forwarding=false --probe-interval 3s";
const PLAIN_IPTABLES: &str = "for tool in iptables ip6tables; do
    $tool -P INPUT DROP; $tool -P FORWARD DROP; $tool -A INPUT -i lo -j ACCEPT
    $tool -A INPUT -i eth0 -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
done; ip6tables -A INPUT -i eth0 -p ipv6-icmp -j ACCEPT";

/// Runs every remedy that `doctor` prints, until it prints none. One fault may hide another, but none may come back.
fn follow_doctor(worker: &Worker<'_>) {
    let mut followed: BTreeSet<String> = BTreeSet::new();
    wait(&format!("{} to pass", worker.host.name), || {
        let findings = doctor(worker.host, &worker.settings);
        let names_rule = |check: &&Value| check["reasons"].to_string().contains("FirewallDrops");
        let remedies = findings.checks.iter().filter(names_rule).map(|check| check["remedy"].as_str().unwrap());
        for remedy in BTreeSet::from_iter(remedies) {
            println!("on {}:\n{remedy}", worker.host.name);
            assert!(remedy.matches("--reload").count() <= 1 && followed.insert(remedy.to_owned()), "{remedy}");
            worker.host.sh(remedy);
        }
        findings.code == 0
    });
    assert!(!followed.is_empty());
}

/// A host with no firewall is the peer, beside it or behind the tunnel.
fn remedies_mend(firewall: Option<Firewall>) {
    let Rig { network, cluster, hosts: [n1, n2, n3], .. } = &Rig::new([Near(1), Near(2), Far(3)]);
    match firewall {
        Some(firewall) => {
            firewall.install(n1);
            firewall.start(n1);
        }
        None => drop(n1.sh(PLAIN_IPTABLES)),
    }
    let workers = for_each(&[n1, n2, n3], |host| Worker::start(cluster, host, HANDS_OFF, "nftables"));
    let mut site = Site { cluster, router: &network.router, workers };
    assert_ne!(site.failures(), [""; 0]);
    follow_doctor(&site.workers[0]);
    let all_work = |site: &Site| {
        site.wait_all_well();
        // As the API server calls a webhook.
        for address in both(&site.workers[0].pod) {
            assert!(connect(n2, address, PORT).is_some() && connect(n3, address, PORT).is_some());
        }
        wait("doctor to pass", || doctor(n1, &site.workers[0].settings).code == 0);
    };
    all_work(&site);

    let Some(firewall) = firewall else { return };
    site.workers.remove(0).agent.stop();
    firewall.stop(n1);
    n1.sh(&as_after_a_boot());
    firewall.start(n1);
    site.workers.insert(0, Worker::start(cluster, n1, HANDS_OFF, "nftables"));
    all_work(&site);
}

#[test]
#[ignore = "needs root"]
fn remedies_mend_ufw_and_outlast_a_boot() {
    sealed_as_root(|| remedies_mend(Some(Firewall::Ufw)))
}

#[test]
#[ignore = "needs root"]
fn remedies_mend_firewalld_and_outlast_a_boot() {
    sealed_as_root(|| remedies_mend(Some(Firewall::Firewalld)))
}

#[test]
#[ignore = "needs root"]
fn remedies_mend_plain_iptables() {
    sealed_as_root(|| remedies_mend(None))
}
