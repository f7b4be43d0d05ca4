//! `make demo`: three hosts join a real control plane, reach each other's pods, and recover from damage.

use std::time::Instant;

use lab::*;

const CLUSTER_CIDR: &str = "10.244.0.0/16";

fn main() {
    sealed_main(300, || {
        step("Starting etcd, kube-apiserver and kube-controller-manager in private namespaces");
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.start_controllers(CLUSTER_CIDR, "");
        cluster.let_nodes_watch_nodes();
        let hosts = [network.host(1), network.host(2), network.far_host(3)];
        let [n1, n2, _] = &hosts;

        step("n1 also has a container bridge and a floating address. Which address is its own?");
        n1.add_nic("docker0", &["172.17.0.1/16"]);
        n1.sh("ip address add 192.0.2.5/32 dev eth0");
        show(n1, "addresses");

        step("n1 and n2 share a subnet, and n3 is behind a router. Each starts the agent");
        let run = format!("run --mode standalone --cluster-cidr {CLUSTER_CIDR} --cni-conf-dir /etc/cni/net.d");
        let _agents = hosts.each_ref().map(|host| {
            println!("{}$ kube-node-agent {run}", host.name);
            cluster.enroll(host);
            host.start_agent(&run)
        });
        for host in &hosts {
            wait_eq("Ready", "True", || cluster.condition(&host.name, "Ready")["status"].clone());
            wait_eq("routes to both peers and its own range", 3, || host.agent_routes().len());
        }
        print!("\n$ kubectl get nodes -o wide\n{}", cluster.kubectl("get nodes -o wide"));
        show(n1, &format!("routes --cluster-cidr {CLUSTER_CIDR}"));

        step("Each host gets a pod, and the pods ping each other");
        let pods = hosts.each_ref().map(|host| host.cni_pod(&format!("pod-on-{}", host.name)));
        ping(&pods[0], &pods[1], "directly");
        ping(&pods[0], &pods[2], "through the tunnel");

        step("Something deletes n1's route to n2's pods");
        let range = cluster.node("n2")["spec"]["podCIDR"].as_str().unwrap().to_owned();
        let broken = damage(n1, &format!("ip route del {range}"));
        wait("the route", || !n1.route(&range).is_null());
        println!("The route was back after {} ms", broken.elapsed().as_millis());

        step("n2 gets another address");
        let commands = "ip address del 192.0.2.12/24 dev eth0; ip address add 192.0.2.22/24 dev eth0";
        let changed = damage(n2, &format!("{commands}; ip route add default via 192.0.2.1"));
        wait_eq("n2's Node", ["192.0.2.22"], || cluster.addresses("n2", "InternalIP"));
        println!("The Node showed it after {} ms", changed.elapsed().as_millis());
        wait_eq("n1's route", "192.0.2.22", || n1.route(&range)["gateway"].clone());
        println!("n1's route followed after {} ms", changed.elapsed().as_millis());
        ping(&pods[0], &pods[1], "directly");
        ping(&pods[2], &pods[1], "through the tunnel");

        step("The router starts to drop the tunnel's port. Every route still looks right");
        let rule = "nft 'table ip f { chain c { type filter hook forward priority 0; udp dport 8473 drop; }; }'";
        let blocked = damage(&network.router, rule);
        let degraded = |node: &str| cluster.condition(node, "PodNetworkDegraded")["status"].clone();
        wait_eq("n1's condition", "True", || degraded("n1"));
        println!("n1's Node showed PodNetworkDegraded after {} s", blocked.elapsed().as_secs());
        wait("the other Nodes", || degraded("n2") == "True" && degraded("n3") == "True");
        show_failure(n1, "status");
        show_failure(n1, &format!("probe --cluster-cidr {CLUSTER_CIDR}"));

        step("The port is opened again");
        damage(&network.router, "nft delete table ip f");
        wait("all to be well", || n1.run_agent("status").ok());
        show(n1, "status");

        step("Done. The namespaces end with this program, and leave nothing behind");
    })
}

fn step(title: &str) {
    println!("\n== {title}");
}

fn show(host: &Host, arguments: &str) {
    print!("\n{}$ kube-node-agent {arguments}\n{}", host.name, host.run_agent(arguments).success());
}

fn show_failure(host: &Host, arguments: &str) {
    let output = host.run_agent(arguments);
    assert!(output.code == 1 && output.stdout.contains("8473"), "{output:?}");
    print!("\n{}$ kube-node-agent {arguments}\n{}{}", host.name, output.stdout, output.stderr);
}

/// Returns the moment before the damage.
fn damage(host: &Host, script: &str) -> Instant {
    println!("{}$ {script}", host.name);
    let before = Instant::now();
    host.sh(script);
    before
}

fn ping(from: &Pod, to: &Pod, way: &str) {
    wait(&format!("{} to reach {}", from.name, to.name), || from.ping(&to.ip));
    println!("{} ({}) reached {} ({}) {way}", from.name, from.ip, to.name, to.ip);
}
