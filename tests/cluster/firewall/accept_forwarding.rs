//! `--accept-forwarding`: our rules in others' tables.

use lab::*;

use crate::support::*;

const FLAG: &str = "--accept-forwarding";
const OFF: &str = "--accept-forwarding=false";
const MARK: &str = "kube-node-agent";

fn for_both_families(tool: &str, arguments: &str) -> String {
    format!("iptables-{tool} {arguments}; ip6tables-{tool} {arguments}")
}

#[test]
fn pods_pass_each_kind_of_firewall_and_cleanup_leaves_it_as_it_was() {
    sealed(|| {
        let Rig { network, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let (_peer, p2) = &listening_peer(n2);
        let agent = join_for_pods(n1, OFF);
        let (p1, neighbour) = (n1.cni_pod("p1"), n1.cni_pod("neighbour"));
        agent.stop();
        let all_pass = || reach_each_other(&p1, p2) && p1.ping(&neighbour.ip) && p1.ping(&network.router.ip);
        let zones = "nft 'table inet zones { chain in-transit { type filter hook forward priority 10; reject; }; }'";
        let iptables = |tool, rules| {
            let reset = for_both_families(tool, "-P FORWARD ACCEPT") + ";" + &for_both_families(tool, "-F");
            let set = for_both_families(tool, rules);
            (set.clone(), for_both_families(tool, "-F") + ";" + &set, for_both_families(tool, "-S"), reset)
        };
        for (set, reload, list, reset) in [
            iptables("nft", "-P FORWARD DROP"),
            iptables("nft", "-A FORWARD -j REJECT"),
            iptables("legacy", "-P FORWARD DROP"),
            (
                zones.to_owned(),
                format!("nft flush ruleset; {zones}"),
                "nft list table inet zones".to_owned(),
                "nft delete table inet zones".to_owned(),
            ),
        ] {
            n1.sh(&set);
            let before = n1.sh(&list);
            assert!(!all_pass(), "{set}");
            let agent = join_for_pods(n1, FLAG);
            wait(&format!("pods to pass {set}"), all_pass);
            let marks = || n1.sh(&list).matches(MARK).count();
            wait_eq(&format!("our rules under {set}"), 4, marks);
            // The check is skipped until the stand-in pod is attached.
            wait("doctor to pass the firewall", || doctor(n1, &pod_settings(n1, FLAG)).has_passed("firewall"));

            n1.sh(&reload);
            wait(&format!("pods to pass after {reload}"), all_pass);
            wait_eq(&format!("our rules after {reload}"), 4, marks);
            assert_eq!(agent.count_in_log(FLAG), 0, "{reload}");
            agent.stop();
            let kept = n1.sh(&list);
            n1.run_agent(&format!("run --once {}", pod_settings(n1, FLAG))).success();
            assert_eq!(n1.sh(&list), kept);

            assert_mentions(&n1.run_agent("cleanup").success(), &["10.244.0.0/16", "fd00:244::/48"]);
            assert_eq!(n1.sh(&list), before);
            n1.sh(&reset);
        }
    })
}

#[test]
#[ignore = "needs root"]
fn a_policy_that_turns_to_drop_loses_no_packet_and_others_rules_keep_their_say() {
    sealed_as_root(|| {
        let Rig { cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let (_peer, p2) = &listening_peer(n2);
        let agent = join_for_pods(n1, FLAG);
        let p1 = n1.cni_pod("p1");
        let _proxy = n1.start("kube-proxy", &cluster.kube_proxy("iptables", RANGES));
        let (service, _) = cluster.add_service("far", &p2.ip, PORT);
        wait_seen_as(&p1, &service, &p1.ip);
        let rules = || n1.sh("iptables -S FORWARD; ip6tables -S FORWARD");
        wait_eq("our rules", 4, || rules().matches(MARK).count());

        without_loss(&p1, &[&p2.ip, &p2.ip6], || drop(n1.sh("iptables -P FORWARD DROP; ip6tables -P FORWARD DROP")));
        assert_eq!(call(&p1, &service, PORT), p1.ip);
        n1.sh(&format!("iptables -I FORWARD -s {} -p tcp -j REJECT", p1.ip));
        outlasts(HOST_RECHECK, "a rule against one pod", || call(&p1, &p2.ip, PORT).is_empty());

        agent.stop();
        let _agent = join_for_pods(n1, OFF);
        wait_eq("our rules, with the setting off", 0, || rules().matches(MARK).count());
        assert_mentions(&wait_reason(cluster, "n1", "FirewallDropsPods"), &[FLAG]);
    })
}

#[test]
#[ignore = "needs root"]
fn rules_reach_long_and_mixed_tables_and_stay_behind_a_later_denial() {
    sealed_as_root(|| {
        let Rig { network, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let (_peer, p2) = &listening_peer(n2);
        let refusal = |n: usize| {
            let comment =
                format!("a-namespace/service-{n}:a-port-with-a-long-name has no endpoints, as kube-proxy would put it");
            format!(
                "-A KUBE-SERVICES -d 10.96.{}.{}/32 -m comment --comment \"{comment}\" -j REJECT\n",
                n / 256,
                n % 256
            )
        };
        let refusals: String = (0..4000).map(refusal).collect();
        let long = format!("*filter\n:FORWARD DROP\n:KUBE-SERVICES -\n-A FORWARD -j KUBE-SERVICES\n{refusals}COMMIT\n");
        n1.sh(&format!("iptables-nft-restore {}", write(&format!("{}/long.rules", n1.dir), long)));
        let agent = join_for_pods(n1, FLAG);
        let p1 = n1.cni_pod("p1");
        wait("pods to pass the long table", || reach_each_other(&p1, p2) && p1.ping(&network.router.ip));

        n1.sh("iptables-nft -F KUBE-SERVICES; nft add chain ip filter native '{ type filter hook input priority 0; }'");
        let rules = || n1.sh("iptables-nft -S FORWARD");
        without_loss(&p1, &[&p2.ip], || {
            n1.sh(&format!("iptables-nft -A FORWARD -s 10.244.0.0/16 -d {} -j DROP", network.router.ip));
            wait("our rules to move behind it", || {
                rules().rsplit("-j DROP").next().unwrap().matches(MARK).count() == 2
            });
            wait_eq("our rules", 2, || rules().matches(MARK).count());
        });
        assert!(!p1.ping(&network.router.ip));

        agent.stop();
        let blind = n1.run(&format!("PATH=/nowhere {} cleanup", agent_binary()));
        assert!(blind.code == 1 && blind.stderr.contains(FLAG), "{blind:?}");
        n1.run_agent("cleanup").success();
        assert_eq!(rules().matches(MARK).count(), 0);
    })
}

#[test]
fn no_change_of_the_setting_or_the_range_loses_a_packet() {
    sealed(|| {
        let Rig { hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let (_peer, p2) = &listening_peer(n2);
        // `true` leaves the tunnel's port to the operator, so only forwarded packets are dropped here.
        n1.sh(&for_both_families("nft", "-P FORWARD DROP"));
        n1.sh("nft 'table inet host { chain forward { type filter hook forward priority 10; reject; }; }'");
        let mut agent = join_for_pods(n1, "");
        let p1 = n1.cni_pod("p1");
        let rules = || n1.sh("iptables -S FORWARD; ip6tables -S FORWARD; nft list table inet host");
        let wait_rules = |marked: usize, narrow: usize, wide: usize| {
            let count = |rules: String| {
                ["10 ", "10.244.0.0/16", "10.244.0.0/15"]
                    .map(|it| rules.lines().filter(|rule| rule.contains(it) && rule.contains(MARK)).count())
            };
            wait_eq("our rules", [marked, narrow, wide], || count(rules()));
        };
        wait_rules(3, 0, 0);
        without_loss(&p1, &[&p2.ip, &p2.ip6], || {
            let wider = pod_settings(n1, FLAG).replace("10.244.0.0/16", "10.244.0.0/15");
            for (settings, [marked, narrow, wide]) in
                [(pod_settings(n1, FLAG), [0, 4, 0]), (wider, [0, 0, 4]), (pod_settings(n1, ""), [3, 0, 0])]
            {
                agent.stop();
                agent = n1.start_agent(&format!("run {settings}"));
                wait_rules(marked, narrow, wide);
            }

            // These drop no ping, so only a moment without our rule could.
            n1.sh("iptables -I FORWARD -p udp -j DROP; nft insert rule inet host forward meta l4proto udp drop");
            for list in ["iptables -S FORWARD", "nft list table inet host"] {
                wait("our rule to be first again", || n1.sh(list).split("udp").next().unwrap().contains(MARK));
            }
            wait_rules(3, 0, 0);
        });
    })
}

#[test]
fn by_default_a_huge_set_is_not_read_and_missing_programs_are_no_fault() {
    sealed(|| {
        let Rig { hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let (_peer, p2) = &listening_peer(n2);
        let banned = Vec::from_iter((0..50_000).map(|n| format!("100.64.{}.{}", n / 256, n % 256))).join(", ");
        let table = format!(
            "table inet host {{
               set banned {{ type ipv4_addr; elements = {{ {banned} }}; }}
               chain forward {{ type filter hook forward priority 0; policy drop; ip saddr @banned drop; }}
             }}\n"
        );
        n1.sh(&format!("nft -f {}; iptables-nft -N OTHERS; iptables-legacy -N OTHERS", write("huge.nft", table)));
        let calls = write("calls", "");
        let logged = format!("#!/bin/sh\necho \"$@\" >> {calls}\nexec {} \"$@\"\n", sh("command -v nft").trim());
        sh(&format!("chmod +x {}", write("bin/nft", logged)));
        let agent = n1.start("agent", &format!("PATH={DIR}/bin '{}' run {}", agent_binary(), pod_settings(n1, "")));
        let p1 = n1.cni_pod("p1");
        wait("pods to pass", || reach_each_other(&p1, p2));
        wait("the service to be ready", || doctor(n1, &pod_settings(n1, "")).has_passed("service"));

        let listings = || read(&calls).matches("list table inet host").count();
        let before = listings();
        n1.sh("nft add element inet host banned { 100.65.0.1 }");
        outlasts(FAULT_CHECK, "no further listing", || listings() == before);
        assert_eq!(agent.complaints(), [""; 0]);
        assert!(!read(&calls).contains("--json list table inet kube-node-agent"));
    })
}
