//! Servers that answer, but from an older past, sickly or slowly.

use super::*;

#[test]
fn after_an_etcd_restore_the_routes_are_those_of_the_backup() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2, n3], .. } = &Rig::new([Near(1), Near(2), Near(3)]);
        cluster.add_peer("deleted-later", &["192.0.2.50"], &["10.244.50.0/24"]);
        let [_first, frozen] = [join(n1, V4, METRICS), join(n2, V4, METRICS)];
        [n1, n2].into_iter().for_each(wait_ready);
        cluster.back_up();
        cluster.write_filler(1500);
        cluster.delete("/api/v1/nodes/deleted-later");
        follows_a_new_peer(cluster, n1, 51);
        // One that has seen no change since its list.
        let _quiet = n3.start_agent(&format!("run --mode routes-only {V4} {METRICS}"));
        [n2, n3].into_iter().for_each(|host| wait_route(host, "10.244.51.0/24", "gateway", "192.0.2.51"));
        let has_the_backups_routes = |host: &Host| {
            wait_within(60, &format!("{} to list the Nodes again", host.name), || {
                host.route("10.244.51.0/24").is_null() && host.route("10.244.50.0/24")["gateway"] == "192.0.2.50"
            });
            wait_ready(host);
        };

        frozen.signal(Signal::SIGSTOP);
        cluster.stop_apiserver();
        cluster.restore();
        cluster.start_apiserver();
        [n1, n3].into_iter().for_each(has_the_backups_routes);
        wait_renewal(cluster, "n1");

        // This one comes back when the server has passed its position by other writes.
        cluster.write_filler(1600);
        cluster.add_peer("newcomer", &["192.0.2.52"], &["10.244.52.0/24"]);
        frozen.signal(Signal::SIGCONT);
        has_the_backups_routes(n2);
        wait_renewal(cluster, "n2");
    })
}

#[test]
fn quiet_watches_cost_no_list_and_a_hung_balancer_is_noticed_within_45_seconds() {
    sealed(|| {
        let Rig { cluster, hosts, .. } = &Rig::new([Near(1), Near(2)]);
        cluster.apply_records();
        let mut node = peer("a", &["192.0.2.21"], &["10.244.21.0/24"]);
        node["metadata"]["annotations"] = json!({"kube-node-agent/network": crowd_announcement().to_string()});
        cluster.write_record(&cluster.create("/api/v1/nodes", &node));
        let proxies @ [patient, cutting] = &[(); 2].map(|()| Proxy::start(cluster));
        cutting.cut_idle_watches(Duration::from_secs(8));
        // In routes-only mode no heartbeat helps to find a dead connection.
        let agents = [0, 1].map(|n| {
            proxies[n].enroll(cluster, &hosts[n]);
            hosts[n].start_agent(&format!("run --mode routes-only {V4} {METRICS}"))
        });
        hosts.iter().for_each(wait_ready);
        let count =
            |proxy: &Proxy, matches: fn(&Exchange) -> bool| proxy.exchanges().into_iter().filter(matches).count();
        let lists = |proxy| {
            count(proxy, |it| it.uri.contains("limit=500") || it.uri.contains("labelSelector") && !it.is_watch())
        };
        wait("both watches to be renewed", || count(patient, Exchange::is_watch) >= 4);
        // The agent needs two breaks in a row at one age, so a slow reply puts this off.
        let last_watch = || cutting.exchanges().into_iter().rfind(Exchange::is_watch).unwrap();
        wait("watches that end before the proxy's timeout", || !last_watch().uri.contains("timeoutSeconds=3"));
        assert_eq!((lists(patient), lists(cutting)), (2, 2));

        let lines = agents[0].log().lines().count();
        patient.freeze(true);
        wait_within(45, "n1 to be unready", || !is_ready(&hosts[0]));
        wait("a line in the log", || agents[0].log().lines().count() > lines);
        patient.freeze(false);
        hosts.iter().for_each(wait_ready);
        follows_a_new_peer(cluster, &hosts[0], 50);
    })
}

#[test]
fn a_sick_backend_is_left_for_a_new_connection() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let balancer = Proxy::start(cluster);
        balancer.enroll(cluster, n1);
        let agent = join(n1, V4, METRICS);
        wait_ready(n1);
        follows_a_new_peer(cluster, n1, 49);
        for (status, peer) in [(500, 50), (503, 51)] {
            // The agent may have no idle connection just now, and a new one is sound.
            wait("a request to a sick backend", || {
                let has_come = balancer.exchanges().iter().any(|exchange| exchange.status == status);
                if !has_come {
                    balancer.sicken(status);
                }
                has_come
            });
            wait_renewal(cluster, "n1");
            follows_a_new_peer(cluster, n1, peer);
            wait_ready(n1);
        }
        // One is the check of the pod CIDR before it is written.
        assert_eq!(balancer.exchanges().iter().filter(|exchange| exchange.is_peer_list()).count(), 2);

        // With no service to ask, `routes` lists the Nodes itself.
        agent.stop();
        balancer.throttle(true);
        let routes = n1.start_agent(&format!("routes {}", standalone(n1, V4)));
        wait("a refused request", || balancer.exchanges().iter().any(|it| it.status == 429));
        balancer.throttle(false);
        assert_eq!(routes.wait_for_exit(), 0);
    })
}

#[test]
fn writes_that_take_ten_seconds_land_and_the_lease_is_kept() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let _on_nodes = DeadWebhook::install(cluster, &["nodes", "nodes/status"], 10);
        let agent = join(n1, V4, METRICS);
        wait_ready(n1);
        assert_eq!(agent.count_in_log("ERROR"), 0);

        let _on_leases = DeadWebhook::install(cluster, &["nodes", "leases"], 10);
        wait_renewal(cluster, "n1");
        agent.wait_for_line(&["ERROR", "5 s", "webhook"]);
        wait_renewal(cluster, "n1");
        assert_eq!(agent.count_in_log("ERROR"), 1);
    })
}
