//! `make demo`: three workers join a real control plane, their pods talk, and they recover from damage.

use std::time::Instant;

use lab::*;

fn main() {
    sealed_main(300, || {
        step("Starting etcd, kube-apiserver and kube-controller-manager in private namespaces");
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.init_with_kubeadm();
        let hosts = [network.host(1), network.host(2), network.far_host(3)];
        let n1 = &hosts[0];

        step("n1 also has a container bridge and a floating address. Which address is its own?");
        n1.add_nic("docker0", &["172.17.0.1/16"]);
        n1.sh("ip address add 192.0.2.5/32 dev eth0");
        show(n1, "addresses");

        step("Once for the cluster");
        let prepare = "kube-node-agent manifests | kubectl apply -f -";
        println!("$ {prepare}\n{} objects were created", cluster.administer(prepare).lines().count());

        step("n1 and n2 share a subnet, and n3 is behind a router. Each becomes a worker, with no settings");
        let workers = Workers::start(&cluster, &hosts);
        for host in &hosts {
            wait_eq("Ready", "True", || cluster.condition(&host.name, "Ready")["status"].clone());
            wait_eq("routes to both peers and its own range", 3, || host.agent_routes().len());
        }
        print!("\n$ kubectl get nodes\n{}", cluster.kubectl("get nodes"));
        show(n1, "routes");

        step("Each worker gets a pod, and the pods ping each other");
        let pods = workers.start_pods(&cluster, &hosts);
        ping(&pods[0], &pods[1], "directly");
        ping(&pods[0], &pods[2], "through the tunnel");

        step("Something deletes n1's route to n2's pods");
        let range = cluster.node("n2")["spec"]["podCIDR"].as_str().unwrap().to_owned();
        let broken = damage(n1, &format!("ip route del {range}"));
        wait("the route", || !n1.route(&range).is_null());
        println!("The route was back after {} ms", broken.elapsed().as_millis());

        step("The router starts to drop the tunnel's port. Every route still looks right");
        let rule = "nft 'table ip f { chain c { type filter hook forward priority 0; udp dport 8473 drop; }; }'";
        let blocked = damage(&network.router, rule);
        let degraded = |node: &str| cluster.condition(node, "PodNetworkDegraded")["status"].clone();
        wait_eq("n1's condition", "True", || degraded("n1"));
        println!("n1's Node showed PodNetworkDegraded after {} s", blocked.elapsed().as_secs());
        wait("the other Nodes", || degraded("n2") == "True" && degraded("n3") == "True");
        let status = format!("status --kubeconfig {}", cluster.admin_kubeconfig);
        show_failure(n1, &status);
        show_failure(n1, "probe");

        step("The port is opened again");
        damage(&network.router, "nft delete table ip f");
        wait("all to be well", || n1.run_agent(&status).ok());
        show(n1, &status);

        step("Done. The namespaces end with this program, and leave nothing behind");
    })
}

/// Only root can run kubelets. For another user the demo does their part: it makes the Nodes, and calls the plugin.
struct Workers<'a> {
    // The kubelets end before their runtimes do.
    _processes: Vec<Process>,
    kubelets: Vec<Kubelet<'a>>,
}

impl<'a> Workers<'a> {
    fn start(cluster: &'a Cluster, hosts: &'a [Host]) -> Workers<'a> {
        let (mut processes, mut kubelets) = (Vec::new(), Vec::new());
        for host in hosts {
            write(&format!("{}/etc/kubernetes/kubelet.conf", host.dir), read(&cluster.node_kubeconfig(&host.name)));
            println!("{}$ kube-node-agent run", host.name);
            processes.push(host.start_agent("run"));
            if is_root() {
                let kubelet = Kubelet::install(cluster, host);
                processes.push(kubelet.start(&format!("--node-ip={}", host.ip)));
                kubelets.push(kubelet);
            } else {
                register_without_a_kubelet(cluster, host);
            }
        }
        if !is_root() {
            println!("Kubelets need root, so the demo has registered these Nodes, and will attach their pods");
            cluster.stop_controllers();
        }
        Workers { _processes: processes, kubelets }
    }

    fn start_pods(&self, cluster: &Cluster, hosts: &[Host]) -> Vec<Pod> {
        let name = |host: &Host| format!("pod-on-{}", host.name);
        if self.kubelets.is_empty() {
            return hosts.iter().map(|host| host.cni_pod(&name(host))).collect();
        }
        let each = || self.kubelets.iter().zip(hosts.iter().map(name));
        each().for_each(|(kubelet, name)| kubelet.create_pod(&kubelet.manifest(&name, &json!([]))));
        let pods = each().map(|(kubelet, name)| kubelet.enter_pod(&name)).collect();
        println!("$ kubectl get pods -o wide\n{}", cluster.kubectl("get pods -o wide"));
        pods
    }
}

fn register_without_a_kubelet(cluster: &Cluster, host: &Host) {
    cluster.add_peer(&host.name, &[&host.ip], &[&format!("10.244.{}.0/24", &host.name[1..])]);
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    cluster.patch(&format!("/api/v1/nodes/{}/status", host.name), &ready);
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
