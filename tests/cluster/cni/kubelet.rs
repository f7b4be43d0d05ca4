//! Pods that a real kubelet and containerd start, on a host with default settings and no CNI plugins.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use lab::*;

use crate::support::*;

/// The worker n1, with n2 behind the router.
struct Site<'a> {
    cluster: &'a Cluster,
    n1: &'a Host,
    n2: &'a Host,
    /// Has no route to pods.
    outside: &'a Host,
    kubelet: Kubelet<'a>,
    settings: String,
    agent: Process,
}

/// A host's addresses in the families that the pod has.
fn in_families_of<'a>(pod: &Pod, host: &'a Host) -> Vec<&'a str> {
    let pairs = [(&pod.ip, &host.ip), (&pod.ip6, &host.ip6)];
    pairs.into_iter().filter(|(own, _)| !own.is_empty()).map(|(_, address)| address.as_str()).collect()
}

fn with_site(ranges: &str, pod_cidrs: &[&str], scenario: impl FnOnce(&Site)) {
    sealed_as_root(|| {
        let Rig { network, cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let ips = Vec::from_iter(pod_cidrs.iter().map(|cidr| if cidr.contains(':') { &*n1.ip6 } else { &*n1.ip }));
        cluster.add_peer("n1", &ips, pod_cidrs);
        let kubelet = Kubelet::install(cluster, n1);
        assert_eq!(n1.sh("find /opt/cni /usr/lib/cni -type f"), "");
        let settings = format!("--mode kubelet {ranges}");
        let agent = n1.start_agent(&format!("run {settings}"));
        let site = Site { cluster, n1, n2, outside: &network.router, kubelet, settings, agent };
        // It ends before the runtime does, or it would start the containers again.
        let _kubelet = site.kubelet.start(&format!("--node-ip={} --max-pods=120", ips.join(",")));
        wait_condition(cluster, "n1", "Ready", "True");
        scenario(&site);
    })
}

impl Site<'_> {
    fn start_pod(&self, name: &str, ports: Value) -> Pod {
        self.kubelet.create_pod(&self.kubelet.manifest(name, &ports));
        self.kubelet.enter_pod(name)
    }

    fn wait_refusal(&self, pod: &str, facts: &[&str]) {
        wait_event(self.cluster, pod, "FailedCreatePodSandBox", facts);
    }
}

fn pods_work(site: &Site, ranges: &str, proxy_modes: &[&str]) {
    let Site { cluster, n1, n2, outside, kubelet, .. } = site;
    let _peer = join(n2, ranges, FOR_PODS);
    kubelet.create_pod(&kubelet.manifest("client", &json!([])));
    let backend = &site.start_pod("backend", json!([host_port("TCP", 8090), host_port("UDP", 8090)]));
    let (client, far) = (&kubelet.enter_pod("client"), &n2.cni_pod("far"));
    [backend, far, outside].into_iter().for_each(tell_callers);
    answer_datagrams(backend);
    let each = |host| in_families_of(client, host);
    for (target, source) in [(backend, client), (far, client), (*outside, *n1)] {
        each(target).iter().zip(each(source)).for_each(|(target, source)| wait_seen_as(client, target, source));
    }
    assert!(each(far).iter().all(|far| client.ping(&format!("-s 4000 {far}"))), "full-size packets");

    let add_services = |pod: &Pod| {
        let named = in_families_of(pod, pod).into_iter().enumerate();
        Vec::from_iter(named.map(|(n, address)| cluster.add_service(&format!("{}{n}", pod.name), address, PORT)))
    };
    let (near_services, far_services) = (add_services(backend), add_services(far));
    let mut proxy: Option<(Process, String)> = None;
    for mode in proxy_modes {
        if let Some((process, command)) = proxy.take() {
            process.stop();
            n1.sh(&format!("{command} --cleanup"));
            assert_eq!(call(client, &near_services[0].0, PORT), "", "the proxy before {mode} has left its rules");
        }
        let command = cluster.kube_proxy(mode, ranges.trim_start_matches("--cluster-cidr "));
        proxy = Some((n1.start("kube-proxy", &command), command));
        for services in [&near_services, &far_services] {
            for (((service, node_port), source), node) in services.iter().zip(each(client)).zip(each(n1)) {
                wait_seen_as(client, service, source);
                [backend, n1].iter().for_each(|from| wait_answer(from, service, PORT));
                [client, outside].iter().for_each(|from| wait_answer(from, node, *node_port));
            }
        }
        host_ports_answer(site, backend, client);
    }

    wait_reason(cluster, "n1", "ProbesPass");
    doctor(n1, &site.settings).passes("pods firewall nat pod-filter cni-plugins cni-file runtime");
    n1.run_agent(&format!("status --kubeconfig {}", cluster.admin_kubeconfig)).success();
    ["client", "backend"].iter().for_each(|pod| kubelet.delete_pod(pod));
    assert_eq!((traces_of_pods(n1), site.agent.count_in_log("ERROR")), (String::new(), 0));
}

fn host_ports_answer(Site { n1, outside, .. }: &Site, backend: &Pod, client: &Pod) {
    for (address, source) in in_families_of(backend, n1).into_iter().zip(in_families_of(backend, outside)) {
        assert_eq!(call(outside, address, 8090), source);
        for from in [outside, n1, backend, client] {
            assert_ne!(call(from, address, 8090), "", "{} to {address}", from.name);
            assert_eq!(ask_once(from, address, 8090), "backend", "{} to {address}", from.name);
        }
    }
    assert_eq!(call(n1, "127.0.0.1", 8090).is_empty(), backend.ip.is_empty());
}

#[test]
#[ignore = "needs root"]
fn pods_services_and_host_ports_work_in_ipv4() {
    with_site(V4, &["10.244.1.0/24"], |site| pods_work(site, V4, &["nftables"]))
}

#[test]
#[ignore = "needs root"]
fn pods_services_and_host_ports_work_in_ipv6() {
    with_site(V6, &["fd00:244:0:1::/64"], |site| pods_work(site, V6, &["iptables"]))
}

#[test]
#[ignore = "needs root"]
fn pods_services_and_host_ports_work_in_both_families() {
    with_site(DUAL, &["10.244.1.0/24", "fd00:244:0:1::/64"], |site| {
        pods_work(site, DUAL, &["iptables", "nftables"]);
        a_host_ip_opens_only_that_address(site);
        chained_plugins_run_and_limit_the_rate(site);
    })
}

fn a_host_ip_opens_only_that_address(site: &Site) {
    let Site { n1, outside, .. } = site;
    n1.add_addresses("eth0", &["192.0.2.111/24", "2001:db8::111/64"]);
    let chosen = ["192.0.2.111", "2001:db8::111"];
    let at = |protocol, address| {
        let mut port = host_port(protocol, 8092);
        port["hostIP"] = json!(address);
        port
    };
    let pod = &site.start_pod("bound", chosen.iter().flat_map(|it| [at("TCP", it), at("UDP", it)]).collect());
    tell_callers(pod);
    answer_datagrams(pod);
    for from in [*outside, n1, pod] {
        for address in chosen {
            wait_answer(from, address, 8092);
            assert_eq!(ask_once(from, address, 8092), "bound");
        }
        assert_eq!([call(from, &n1.ip, 8092), call(from, &n1.ip6, 8092)], ["", ""]);
    }
}

fn chained_plugins_run_and_limit_the_rate(site: &Site) {
    const LIMIT: f64 = 100e6;
    let Site { n1, kubelet, .. } = site;
    n1.install_cni_plugins("bandwidth tuning");
    let mut file = wait_for("bandwidth in the CNI file", || {
        Some(n1.run(&format!("cat {CNI_FILE}")).json()).filter(|file| file["plugins"][1]["type"] == "bandwidth")
    });
    file["plugins"].as_array_mut().unwrap().push(json!({"type": "tuning", "sysctl": {"net.core.somaxconn": "77"}}));
    n1.sh(&format!("cp {} {CNI_FILE}.new; mv {CNI_FILE}.new {CNI_FILE}", write("appended.conflist", file.to_string())));

    let mut manifest = kubelet.manifest("limited", &json!([]));
    manifest["metadata"]["annotations"] =
        json!({"kubernetes.io/ingress-bandwidth": "100M", "kubernetes.io/egress-bandwidth": "100M"});
    kubelet.create_pod(&manifest);
    let pod = kubelet.enter_pod("limited");
    assert_eq!(pod.sh("cat /proc/sys/net/core/somaxconn"), "77\n");
    assert_eq!(n1.sh("tc qdisc show").matches("rate 100Mbit").count(), 2);
    let listener = pod.listen(&format!("0.0.0.0:{PORT}"));
    let (outer, (inner, _)) = (connect(n1, &pod.ip, PORT).unwrap(), listener.accept().unwrap());
    for (direction, sender, receiver) in [("ingress", &outer, &inner), ("egress", &inner, &outer)] {
        let rate = bits_per_second(sender, receiver);
        println!("{direction}: {:.0} Mbit/s", rate / 1e6);
        // A busy machine can only lower it.
        assert!(rate < 1.25 * LIMIT, "{direction}: {rate}");
    }
    kubelet.delete_pod("limited");
    assert_eq!(n1.sh("ip link show type ifb | grep bwp || true"), "");
}

/// The rate beyond the burst of 512 MiB that containerd allows. It is timed from the first byte, as a pause refills that.
fn bits_per_second(mut sender: &TcpStream, mut receiver: &TcpStream) -> f64 {
    const BURST: u64 = 512 << 20;
    const MEASURED: u64 = 80 << 20;
    receiver.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let (pieces, started) = ((BURST + MEASURED) >> 20, Instant::now());
    thread::scope(|scope| {
        let (sent, mut received) = (vec![0; 1 << 20], vec![0; 1 << 20]);
        scope.spawn(move || (0..pieces).for_each(|_| sender.write_all(&sent).unwrap()));
        (0..pieces).for_each(|_| receiver.read_exact(&mut received).unwrap());
    });
    8.0 * MEASURED as f64 / started.elapsed().as_secs_f64()
}

#[test]
#[ignore = "needs root"]
fn a_node_starts_110_pods_at_once_and_says_when_its_range_is_full() {
    with_site(V4, &["10.244.1.0/25"], |site| {
        let Site { cluster, n1, kubelet, .. } = site;
        for n in 0..110 {
            let ports = if n % 10 == 0 { json!([host_port("TCP", 9000 + n)]) } else { json!([]) };
            kubelet.create_pod(&kubelet.manifest(&format!("p{n}"), &ports));
        }
        wait_within(300, "the pods' leases", || leases(n1).len() == 110);
        let mut addresses = BTreeSet::new();
        wait_within(300, "each pod to have an address", || {
            let pods = cluster.list("/api/v1/namespaces/default/pods");
            addresses = pods.iter().filter_map(|pod| Some(pod["status"]["podIP"].as_str()?.to_owned())).collect();
            addresses.len() == 110
        });
        assert_eq!(leases(n1), Vec::from_iter(addresses));
        n1.sh(&format!("for pod in {}; do ping -c 1 -W 5 $pod; done", leases(n1).join(" ")));
        assert_eq!(traces_of_pods(n1).matches("dnat ip to").count(), 11);
        let failures = cluster.list("/api/v1/namespaces/default/events?fieldSelector=reason%3DFailedCreatePodSandBox");
        assert_eq!(failures, [""; 0]);

        let others = Vec::from_iter((0..15).map(|n| n1.cni_pod(&format!("other{n}"))));
        kubelet.create_pod(&kubelet.manifest("late", &json!([])));
        site.wait_refusal("late", &["10.244.1.0/25", "no free address"]);
        // This one goes with no DEL.
        others[0].sh("ip link delete eth0");
        assert_eq!(site.kubelet.wait_for_pod("late"), others[0].ip);
        assert_eq!(leases(site.n1).len(), 125);
    })
}
