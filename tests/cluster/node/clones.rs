//! Two machines on one standalone Node. Lab hosts share a boot ID, as clones of a memory snapshot do.

use lab::*;

use crate::support::*;

const YIELDS: &str = "holds Node n1 and renews its Lease";
const WATCHES: &str = "watching the Lease of Node n1";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n1";

fn clone_onto(original: &Host, clone: &Host) {
    sh(&format!("cp {}/etc/machine-id {}/etc", original.dir, clone.dir));
    // A running agent's temporary file may vanish during a copy.
    wait("a whole copy", || run(&format!("cp -a {}/. {}", original.state_dir, clone.state_dir)).ok());
    clone.sh(&format!("hostname {}", original.name));
}

fn address(cluster: &Cluster) -> String {
    cluster.addresses("n1", "InternalIP").join(",")
}

fn wait_ready(host: &Host) {
    wait("the service to be ready", || doctor(host, "--mode standalone").has_passed("service"));
}

#[test]
fn a_clone_yields_to_the_live_holder_and_the_old_holder_to_its_successor() {
    sealed(|| {
        let network = Network::new();
        let [n1, n2, clone] = [1, 2, 3].map(|n| network.host(n));
        let cluster = cluster_for(&network, &[&n1, &n2]);
        let flags = standalone(&n1, V4);
        let [holder, _peer] = [join(&n1, V4, ""), join(&n2, V4, "")];
        wait_route(&n2, "10.244.1.0/24", "gateway", &n1.ip);
        wait("the stored peers", || n1.run("grep -q n2 /var/lib/kube-node-agent/peers.json").ok());
        clone_onto(&n1, &clone);
        // A name of its own for the audit log, with the same right to write.
        write(
            &format!("{}/kubeconfig", clone.state_dir),
            read(&cluster.kubeconfig("clone", &["system:nodes", "clones"])),
        );
        cluster.kubectl("create clusterrolebinding clones --clusterrole cluster-admin --group clones");

        let newcomer = clone.start_agent(&format!("run {flags}"));
        assert_mentions(&newcomer.wait_for_log(YIELDS), &["ERROR", &n1.ip, "/etc/machine-id"]);
        wait_no_route(&clone, "10.244.1.0/24");
        let requests = cluster.requests_by("clone");
        let is_read = |request: &Value| ["get", "list", "watch"].iter().any(|verb| request["verb"] == *verb);
        assert!(!requests.is_empty() && requests.iter().all(is_read), "{requests:#?}");
        assert_eq!((address(&cluster), &n2.route("10.244.1.0/24")["gateway"]), (n1.ip.clone(), &json!(n1.ip)));
        doctor(&clone, &flags).fails("node", YIELDS);
        doctor(&clone, &flags).fails("service", "");
        wait_ready(&n1);

        // A start waits for one missed renewal, where a running newcomer would wait out the whole Lease.
        holder.signal(Signal::SIGSTOP);
        newcomer.stop();
        let successor = clone.start_agent(&format!("run {flags}"));
        wait_route(&n2, "10.244.1.0/24", "gateway", &clone.ip);
        let revisions = cluster.record("/api/v1/nodes?fieldSelector=metadata.name=n1");
        holder.signal(Signal::SIGCONT);
        assert_mentions(&holder.wait_for_log(YIELDS), &[&clone.ip]);
        assert!(
            revisions.events().iter().all(|event| event["object"]["status"]["addresses"][0]["address"] == clone.ip)
        );
        assert_eq!((address(&cluster), successor.count_in_log(YIELDS)), (clone.ip.clone(), 0));
        assert_eq!(cluster.lease("n1")["spec"]["holderIdentity"], "n1");
    });
}

#[test]
fn of_two_that_start_while_the_server_is_down_one_holds_the_node() {
    sealed(|| {
        let network = Network::new();
        let hosts = [network.host(1), network.host(2)];
        let cluster = Cluster::stopped(&network);
        cluster.enroll(&hosts[0]);
        clone_onto(&hosts[0], &hosts[1]);
        let agents = hosts.each_ref().map(|host| host.start_agent("run --mode standalone"));
        agents.iter().for_each(|agent| drop(agent.wait_for_log("Connection refused")));
        cluster.start_apiserver();
        let loser = wait_for("one to yield", || agents.iter().position(|agent| agent.count_in_log(YIELDS) > 0));
        wait_ready(&hosts[1 - loser]);
        assert_eq!(address(&cluster), hosts[1 - loser].ip);
        assert_eq!(agents[loser].count_in_log("INFO  Node n1: "), 0);
    });
}

#[test]
fn a_restart_a_reboot_and_a_renumbering_are_no_clones_but_a_foreign_renewal_is_one() {
    sealed(|| {
        let network = Network::new();
        let n1 = network.host(1);
        let cluster = cluster_for(&network, &[&n1]);
        let start = || {
            let agent = n1.start_agent("run --mode standalone");
            wait_ready(&n1);
            assert_eq!(agent.count_in_log(WATCHES), 0);
            agent
        };
        start().kill();
        start().stop();
        let boot_id = write(&format!("{}/boot_id", n1.dir), "another boot\n");
        n1.sh(&format!("mount --bind {boot_id} /proc/sys/kernel/random/boot_id"));
        n1.sh("ip addr del 192.0.2.11/24 dev eth0; ip addr add 192.0.2.21/24 dev eth0");
        let agent = start();
        assert_eq!(address(&cluster), "192.0.2.21");
        assert_eq!(cluster.node("n1")["status"]["nodeInfo"]["bootID"], "another boot");

        // Another machine renews the Lease, with a clock that is years behind.
        let addresses = json!([{"type": "InternalIP", "address": "192.0.2.99"}]);
        let mut renewals = 0;
        wait("the agent to yield", || {
            renewals += 1;
            cluster.patch(LEASE, &json!({"spec": {"renewTime": format!("2001-01-01T00:00:00.{renewals:06}Z")}}));
            cluster.patch("/api/v1/nodes/n1/status", &json!({"status": {"addresses": addresses}}));
            agent.count_in_log(YIELDS) > 0
        });
        assert_eq!(address(&cluster), "192.0.2.99");
    });
}
