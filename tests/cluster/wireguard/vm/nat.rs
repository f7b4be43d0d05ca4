//! Three sites behind NAT, whose hosts all have the same private addresses. Sites 1 and 2 forward all that comes to
//! their public addresses, and site 3 nothing.

use crate::wireguard::vm::*;

#[test]
fn hosts_behind_nat_find_each_other_or_are_named() {
    sealed_for(1200, || {
        let network = Network::new();
        let sites = [1, 2, 3].map(|n| network.site(n));
        let Rig { cluster, hosts: guests, .. } =
            &Rig::<3, _>::of_guests(network, |_, n| prepare(sites[usize::from(n) - 1].vm()));
        sites[..2].iter().for_each(Site::forward_everything);
        let external = |n: usize| format!("--external-ip {},{}", sites[n].router.ip, sites[n].router.ip6);
        let n1 = Member::start(&guests[0], &external(0));
        // Its address is not that of n1, but seems to be on the same link.
        guests[1].renumber(20);
        sites[1].forward_everything_to(20);
        let n2 = Member::start(&guests[1], &external(1));
        [&n1, &n2].into_iter().for_each(Member::start_pod);
        n1.wait_devices(&n2, ["eth0"; 2]);
        assert_mentions(&n1.row("probe", "n2")["reason"].to_string(), &["--encrypt"]);

        let capture = Capture::start();
        let leaks = capture.secrets_during(|| {
            n1.restart(&format!("--encrypt prefer {}", external(0)));
            n2.restart(&format!("--encrypt prefer {}", external(1)));
            n1.wait_devices(&n2, ENCRYPTED);
            n2.wait_devices(&n1, ENCRYPTED);
            n1.wait_to_reach(&n2);
            n2.wait_to_reach(&n1);
            assert!(is_at(&n1.row("routes", "n2"), &sites[1]));
            n1.wait_metric("wireguard_peers{endpoint=\"external\"} 1");

            // With no probes, nothing but the keepalive leaves n3.
            let n3 = Member::start(&guests[2], "--encrypt require --probe-interval 0");
            n3.start_pod();
            n1.wait_to_reach(&n3);
            n2.wait_to_reach(&n3);
            assert!(is_at(&n1.row("routes", "n3"), &sites[2]));
            n1.wait_metric("wireguard_peers{endpoint=\"learnt\"} 1");

            n1.without_loss(&[&n3], || {
                n1.restart(&format!("--encrypt require {}", external(0)));
                wait_eq("the mode of n1", "require", || announcement(cluster, "n1")["encrypt"].take());
                n1.wait_metric("wireguard_peers{endpoint=\"learnt\"} 1");
            });

            guests[2].renumber(30);
            wait("the new address", || cluster.addresses("n3", "InternalIP").contains(&"192.168.1.30".to_owned()));
            n1.wait_to_reach(&n3);

            // Now neither n2 nor n3 can be called, and their routers have forgotten the paths.
            sites[1].forward_nothing();
            n2.restart("--encrypt prefer");
            wait("the ExternalIP to go", || cluster.addresses("n2", "ExternalIP").is_empty());
            sites[2].forward_nothing();
            let degraded = || cluster.condition("n2", "PodNetworkDegraded")["message"].to_string();
            wait("n3 to be named", || degraded().contains("Node n3") && degraded().contains("--external-ip"));
            assert_eq!(n3.row("probe", "n2")["state"], "unreachable");
            n2.wait_metric("wireguard_peers{endpoint=\"unanswered\"} 1");
            n1.wait_to_reach(&n2);
        });
        assert_eq!(leaks, 0);
    })
}

fn is_at(row: &Value, site: &Site) -> bool {
    let address = row["endpoint"].as_str().unwrap().parse::<std::net::SocketAddr>().unwrap().ip().to_string();
    row["handshake"] == "recent" && [&site.router.ip, &site.router.ip6].contains(&&address)
}
