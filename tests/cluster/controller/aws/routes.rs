//! Pods' packets cross a router that has only the emulator's routes.

use std::time::Instant;

use lab::metadata::Mock;

use super::*;
use crate::cloud::aws::{cloud, item};

const UNAVAILABLE: &str = "NetworkUnavailable";

/// The lab's router as a VPC's. Each subnet has a table, and a host that has its source check on can send and receive
/// only its own addresses.
struct Vpc<'a> {
    aws: &'a Aws<'a>,
    router: &'a Host,
    /// Of eth0 and eth1.
    tables: [String; 2],
    /// On eth0 and eth1.
    machines: [(&'a Host, Instance); 2],
}

impl Vpc<'_> {
    fn copy_to_router(&self) {
        let (mut routes, mut drops) = (String::new(), String::new());
        for (index, (table, (host, instance))) in self.tables.iter().zip(&self.machines).enumerate() {
            let number = 100 + index;
            for ip in ["ip -4", "ip -6"] {
                routes += &format!(
                    "{ip} route flush table {number} || true; {ip} rule add pref 9 iif eth{index} table {number} || true\n"
                );
            }
            for (destination, target) in self.aws.routes(table) {
                if let Some((to, _)) = self.machines.iter().find(|(_, it)| [&it.id, &it.interface].contains(&&target)) {
                    let hop = if destination.contains(':') { &to.ip6 } else { &to.ip };
                    routes += &format!("ip route add {destination} via {hop} table {number}\n");
                }
            }
            if self.aws.checks_source(instance) {
                for (ip, own) in [("ip", &host.ip), ("ip6", &host.ip6)] {
                    drops += &format!(
                        "iifname eth{index} {ip} saddr != {own} drop; oifname eth{index} {ip} daddr != {own} drop; "
                    );
                }
            }
        }
        self.router.sh(&format!(
            "{routes}nft 'table inet vpc; delete table inet vpc; table inet vpc {{ chain checks {{
                 type filter hook forward priority 0; ip daddr {API_IP} accept; ip saddr {API_IP} accept; {drops}}}; }}'"
        ));
    }

    fn count(&self, action: &str) -> usize {
        self.aws.requests().iter().filter(|(sent, _)| sent == action).count()
    }
}

#[test]
fn pods_talk_through_the_clouds_routes_and_others_routes_stay() {
    sealed_for(600, || {
        let Rig { network, cluster, hosts: [n1, n2, host], .. } = &Rig::new([Near(1), Far(2), Near(9)]);
        let aws = &start_aws(host);
        let machines = [n1, n2].map(|host| (host, aws.run_instance()));
        let vpc = Vpc { aws, router: &network.router, tables: [(); 2].map(|()| aws.create_route_table()), machines };
        let ([first, second], [(_, i1), (_, i2)]) = (&vpc.tables, &vpc.machines);

        // What the official controller has left, for n1 and for a terminated machine, and what belongs to others.
        let [dead, foreign, spare] = [(); 3].map(|()| aws.run_instance());
        let others = [
            ("10.244.200.0/24", &foreign.interface),
            ("10.244.0.0/16", &i2.interface),
            ("10.9.0.0/24", &dead.interface),
        ];
        for (destination, target) in
            [("10.244.1.0/24", &i1.id), ("10.244.99.0/24", &dead.interface)].iter().chain(&others)
        {
            aws.create_route(first, destination, target);
        }
        aws.create_route(second, "10.244.2.0/24", &dead.interface);
        aws.change_instance("Terminate", &dead);
        aws.change_instance("Stop", &foreign);

        let settings = example(MANUAL, "routeTables")
            .replace("rtb-0123456789abcdef0", first)
            .replace("rtb-0fedcba9876543210", second);
        write(&format!("{}/etc/kube-node-agent/controller.yaml", host.dir), settings);
        let kubeconfig = grant(cluster, &format!("--cloud-provider aws --cloud-routes --route-tables {first}"));
        apply_manifests(cluster, &["settings"]);
        cluster.apply_records();
        cluster.share_settings("routing: off\npodRanges: [{cidr: '10.244.0.0/16,fd00:244::/48'}]");
        let agents = vpc.machines.each_ref().map(|(host, instance)| {
            host.start_agent(&format!(
                "run {} {FOR_PODS} --probe-interval 2s --provider-id {}",
                standalone(host, DUAL),
                instance.provider_id()
            ))
        });
        let [p1, p2] = &[n1, n2].map(|host| host.cni_pod(&format!("p{}", &host.name[1..])));
        assert_eq!(p1.ip_json("link show eth0")[0]["mtu"], 1500);
        wait_reason(cluster, "n1", "NotRouting");

        let (metadata, old) = (Mock::start(host, cloud(&host.ip)), aws.assume_role());
        metadata.set(&item("iam/security-credentials/"), "controller");
        metadata.set(&item("iam/security-credentials/controller"), &old);
        let flags = format!("--kubeconfig {kubeconfig} --metadata-url {} --cloud-api-url {}", metadata.url, aws.url);
        let printed = host.run_agent(&format!("controller --dry-run {flags}")).success();
        assert_mentions(&printed, &["fd00:244:0:2::/64", &i2.interface, "delete the route 10.244.99.0/24"]);
        assert!(
            aws.requests().iter().all(|(action, _)| action.starts_with("Describe")) && !printed.contains("10.244.200")
        );

        // Throttled at first, and then with reads that show none of its writes.
        aws.set(json!({"fails": [503, "RequestLimitExceeded"], "stale": true}));
        let controller = start_controller(host, "", &flags);
        ["n1", "n2"].iter().for_each(|node| wait_condition(cluster, node, UNAVAILABLE, "True"));
        wait("the throttling to show", || metric(host, r#"cloud_requests_total{outcome="throttled"}"#).is_some());
        vpc.copy_to_router();
        assert!(!p1.ping(&p2.ip));
        aws.set(json!({"fails": null}));
        ["n1", "n2"].iter().for_each(|node| wait_condition(cluster, node, UNAVAILABLE, "False"));
        wait("a pass after the writes", || {
            let actions = aws.requests().into_iter().rev().map(|(action, _)| action);
            actions.take_while(|action| action.starts_with("Describe")).any(|it| it == "DescribeRouteTables")
        });
        vpc.copy_to_router();
        assert!(reach_each_other(p1, p2) && p1.ping(&format!("-M do -s 1472 {}", p2.ip)));
        tell_callers(p2);
        both(p2).into_iter().zip(both(p1)).for_each(|(target, source)| wait_seen_as(p1, target, source));
        ["n1", "n2"].iter().for_each(|node| drop(wait_reason(cluster, node, "ProbesPass")));
        wait("the records", || ["n1", "n2"].iter().all(|node| cluster.is_labelled(node)));
        let probed = n1.run_agent(&format!("probe -o json {}", standalone(n1, DUAL))).json();
        let peers = probed["peers"].as_array().unwrap();
        assert!(peers.len() == 2 && peers.iter().all(|it| it["path"] == "cloud" && it["state"] == "ok"), "{probed}");
        assert_eq!(n1.sh("ip route show 10.244.2.0/24"), "");
        assert_eq!(
            ["CreateRoute", "ReplaceRoute", "ModifyNetworkInterfaceAttribute"].map(|it| vpc.count(it)),
            [6, 1, 2]
        );
        let settled = cluster.condition("n1", UNAVAILABLE);

        // The credentials expire early, and the first table is full.
        let fresh = aws.assume_role();
        metadata.set(&item("iam/security-credentials/controller"), &fresh);
        aws.set(json!({"stale": null, "paged": true, "expired": old["Token"], "quota": 7}));
        add_node(cluster, "n3", &spare.provider_id(), &[]);
        wait_event(cluster, "n3", "FailedToCreateRoute", &["RouteLimitExceeded", first]);
        assert_eq!(cluster.condition("n3", UNAVAILABLE)["reason"], "NoRouteCreated");
        the_manual_and_the_alerts_name_real_metrics(host);

        // A security group shuts the pods out, which only probes can show.
        let (since, before) = (Instant::now(), aws.requests().len());
        vpc.router.sh("nft add rule inet vpc checks ip saddr 10.244.0.0/16 drop");
        assert_mentions(&wait_reason(cluster, "n1", "PodAddressesDropped"), &["Node n2", "security groups"]);
        vpc.copy_to_router();
        wait_reason(cluster, "n1", "ProbesPass");

        // Room comes when the terminated machine's route goes.
        wait_within(300, "n3's routes", || cluster.condition("n3", UNAVAILABLE)["reason"] == "RouteCreated");
        let requests = &aws.requests()[before..];
        assert!(requests.len() as u64 <= 20 + since.elapsed().as_secs() / 5, "{requests:?}");
        assert!(requests.iter().all(|(_, status)| *status == 200), "{requests:?}");
        assert_eq!(vpc.count("DeleteRoute"), 1);
        let routes = aws.routes(first);
        assert!(
            others.iter().all(|(destination, target)| routes.contains(&(destination.to_string(), target.to_string())))
        );

        assert_eq!(cluster.condition("n1", UNAVAILABLE), settled, "the agent and the controller fight");
        assert!(agents.iter().all(|agent| agent.count_in_log("ERROR") == 0));
        [old, fresh].iter().for_each(|credentials| assert_keeps_secret(cluster, &controller, credentials));
    })
}

fn the_manual_and_the_alerts_name_real_metrics(host: &Host) {
    let in_file = |file: &str| read(&format!("{}/{file}", env!("CARGO_MANIFEST_DIR")));
    let mut served = metrics_named_in(&fetch(host, "", "/metrics").1);
    let as_in_an_agent = [
        "build_info",
        "ready",
        "api_errors",
        "api_errors_total",
        "certificate_expiry_timestamp_seconds",
        "cloud_requests",
    ];
    served.retain(|name| !as_in_an_agent.contains(&name.as_str()));
    assert_eq!(metrics_named_in(&in_file(MANUAL)), served);
    let alerts = in_file("packaging/prometheus/alerts.yaml");
    assert!(metrics_named_in(alerts.split_once("name: kube-node-agent-controller").unwrap().1).is_subset(&served));
}
