//! `join` and `leave` without systemd, against discovery data that the real kubeadm made.

use lab::*;

use crate::support::*;

const CONFIG: &str = "/etc/kube-node-agent/config.yaml";
const BRIEFLY: &str = "--no-start --timeout 3";

/// What kubeadm printed, in parts.
#[derive(Clone)]
struct Words {
    endpoint: String,
    id: String,
    secret: String,
    hash: String,
}

impl Words {
    fn new(cluster: &Cluster, flags: &str) -> Words {
        let printed = cluster.join_words(flags);
        let [endpoint, _, token, _, hash] = printed.split(' ').collect::<Vec<_>>()[..] else { panic!("{printed}") };
        let (id, secret) = token.split_once('.').unwrap();
        Words { endpoint: endpoint.into(), id: id.into(), secret: secret.into(), hash: hash.into() }
    }

    fn join(&self, host: &Host, flags: &str) -> Output {
        let Words { endpoint, id, secret, hash } = self;
        let words = format!("{endpoint} --token {id}.{secret} --discovery-token-ca-cert-hash {hash}");
        let output = host.run_agent(&format!("join {words} --log-level debug {flags}"));
        assert!(!output.stdout.contains(secret) && !output.stderr.contains(secret), "{output:?}");
        output
    }

    #[track_caller]
    fn fail(&self, host: &Host, flags: &str, code: i32, message: &str) {
        let files = || host.sh("find /etc/ /var/lib/ -type f -exec cksum {} + -o -print | sort");
        let before = files();
        let output = self.join(host, flags);
        assert_eq!(output.code, code, "{output:?}");
        assert_mentions(&output.stderr, &[message]);
        assert_eq!(files(), before);
    }

    fn was_sent(&self, cluster: &Cluster) -> bool {
        !cluster.requests_by(&format!("system:bootstrap:{}", self.id)).is_empty()
    }
}

fn cluster_info(cluster: &Cluster) -> Value {
    cluster.get("/api/v1/namespaces/kube-public/configmaps/cluster-info")
}

/// A server that repeats the cluster's public data under a certificate of its own, and logs what it is sent.
fn start_impostor(cluster: &Cluster) -> Process {
    let body = cluster_info(cluster).to_string();
    write("impostor/reply", format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    write("impostor/serve", "sed -u '/^\\r$/q' >> requests; cat reply");
    sh(&format!(
        "cd {DIR}/impostor; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a \
         -addext subjectAltName=IP:{API_IP} -addext basicConstraints=CA:FALSE -keyout key -out certificate"
    ));
    let listen = "OPENSSL-LISTEN:7443,fork,verify=0,key=key,cert=certificate";
    let server = start("impostor", &format!("--chdir={DIR}/impostor socat -d -d {listen} 'EXEC:sh serve'"));
    server.wait_for_log("listening on");
    server
}

#[test]
fn the_token_goes_only_to_a_proven_cluster_and_a_failure_leaves_nothing() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        let unready = Words::new(cluster, "");
        unready.fail(n1, BRIEFLY, 1, "kube-public/cluster-info");
        cluster.init_with_kubeadm();
        let (good, brief) = (Words::new(cluster, ""), Words::new(cluster, "--ttl 1s"));
        wait("the signature", || cluster_info(cluster).to_string().contains(&good.id));
        let _impostor = start_impostor(cluster);

        for (words, code, message) in [
            (Words { hash: format!("sha256:{}", "0".repeat(64)), ..good.clone() }, 1, "--discovery-token-ca-cert-hash"),
            (Words { secret: "0123456789abcdef".into(), ..good.clone() }, 1, "signature"),
            (Words { id: "zzzzzz".into(), ..good.clone() }, 1, "zzzzzz"),
            (Words { endpoint: format!("{API_IP}:6444"), ..good.clone() }, 1, ":6444"),
            (Words { endpoint: format!("{API_IP}:7443"), ..good.clone() }, 1, "certificate"),
            (Words { secret: good.secret[1..].into(), ..good.clone() }, 2, "--token"),
            (Words { hash: "sha256:12".into(), ..good.clone() }, 2, "sha256:"),
        ] {
            words.fail(n1, BRIEFLY, code, message);
        }
        let misplaced = n1.run_agent(&format!("join {} {}.{}", good.endpoint, good.id, good.secret));
        assert!(misplaced.code == 2 && !misplaced.stderr.contains(&good.secret), "{misplaced:?}");
        for (flag, advice) in [
            ("--control-plane", "`kubeadm join`"),
            ("--cri-socket=unix:///run/a.sock", "kubelet"),
            ("--discovery-token-unsafe-skip-ca-verification", "--discovery-token-ca-cert-hash"),
            ("-v 5", "--log-level"),
        ] {
            good.fail(n1, flag, 2, advice);
        }
        good.fail(n1, "", 1, "kube-node-agent.service");
        assert!(!good.was_sent(cluster));
        let overheard = read("impostor/requests").to_lowercase();
        assert!(overheard.contains("cluster-info") && !overheard.contains("authorization"), "{overheard}");

        brief.fail(n1, BRIEFLY, 1, &brief.id);
        let powerless = Words::new(cluster, "");
        let secret = format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{}", powerless.id);
        cluster.patch(&secret, &json!({"data": {"usage-bootstrap-authentication": null}}));
        powerless.fail(n1, BRIEFLY, 1, &powerless.id);
        good.fail(n1, "--no-start --pod-cidr 10.9.0.0/24", 78, "--pod-cidr");
        good.fail(
            n1,
            "--no-start --config /proc/none/config.yaml --bootstrap-kubeconfig /etc/new/token",
            1,
            "/proc/none",
        );
        assert!(good.was_sent(cluster));

        n1.sh("mkdir /etc/kubernetes; touch /etc/kubernetes/kubelet.conf");
        good.fail(n1, "--no-start --mode standalone", 78, "kubelet.conf");
        n1.sh(&format!("rm -r /etc/kubernetes; mkdir /etc/kube-node-agent; echo 'mtu: 1400' > {CONFIG}"));
        good.fail(n1, "--no-start --mtu 1300", 78, "mtu");
        n1.sh("touch /var/lib/kube-node-agent/address.json");
        good.fail(n1, "--no-start", 78, "kube-node-agent leave");
    });
}

#[test]
fn a_host_joins_with_kubeadms_ranges_and_leaves_with_or_without_the_server() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2, clone], .. } = &Rig::bare([Near(1), Near(2), Near(3)]);
        cluster.init_with_kubeadm();
        cluster.administer("kube-node-agent manifests | kubectl apply -f -");
        let words = Words::new(cluster, "");

        words.join(n1, "--no-start --node-labels rack=r1").success();
        assert_mentions(&n1.sh(&format!("cat {CONFIG}")), &["clusterCIDR: 10.244.0.0/16", "serviceCIDR: 10.96.0.0/16"]);
        assert_eq!(n1.sh("stat -c %a /etc/kube-node-agent/bootstrap.conf").trim(), "600");
        let first = n1.start_agent("run");
        wait_condition(cluster, "n1", "Ready", "True");
        assert_eq!(cluster.node("n1")["metadata"]["labels"]["rack"], "r1");
        let refused = n1.run_agent("leave");
        assert!(refused.code == 1 && refused.stderr.contains(&first.pid().to_string()), "{refused:?}");

        // A copy of the host must not retire the original's Node.
        wait("a whole copy", || run(&format!("cp -a {0}/etc {0}/lib {1}", n1.dir, clone.dir)).ok());
        assert_mentions(&clone.run_agent("leave").success(), &["kubectl delete node n1"]);
        assert!(is_advertised(cluster, "n1") && cluster.condition("n1", "Ready")["status"] == "True");

        // The manual's way for a cluster with no discovery data.
        let recipe =
            example("docs/setup.md", "set-cluster").replace("TOKEN", &format!("{}.{}", words.id, words.secret));
        let folder = format!("{}/etc/kube-node-agent", n2.dir);
        let settings = write(&format!("{folder}/config.yaml"), example("docs/setup.md", "mode: standalone"));
        cluster.administer(&format!("cd {folder}; cp {} ca.crt\n{recipe}", cluster.ca_file));
        let second = n2.start_agent("run");
        wait_condition(cluster, "n2", "Ready", "True");

        first.stop();
        n1.sh(&format!("echo 'masquerade: true' >> {CONFIG}"));
        let said = n1.run_agent("leave").success();
        assert_mentions(&said, &["kubectl delete node n1", CONFIG]);
        assert_eq!(n1.sh(&format!("cat {CONFIG}; rm {CONFIG}")), "masquerade: true\n");
        assert_eq!(n1.sh("find /etc/kube-node-agent /var/lib/kube-node-agent -type f"), "");
        let annotations = cluster.node("n1")["metadata"]["annotations"].to_string();
        assert!(!annotations.contains("agent/network") && !annotations.contains("agent/agent"), "{annotations}");
        assert_eq!(n1.run_agent("leave").success().lines().count(), 1);

        second.stop();
        cluster.stop_apiserver();
        let said = n2.run_agent("leave").success();
        assert_mentions(&said, &["kubectl delete node n2", "/etc/kube-node-agent/bootstrap.conf"]);
        assert_eq!((n2.sh("ls /var/lib/kube-node-agent"), n2.agent_routes()), (String::new(), Vec::new()));
        assert_eq!(read(&settings), example("docs/setup.md", "mode: standalone"));
    });
}

#[test]
fn join_waits_for_the_server_and_for_the_tokens_signature() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        cluster.init_with_kubeadm();
        cluster.stop_controllers();
        let words = cluster.join_words("");
        cluster.stop_apiserver();

        let join = n1.start_agent(&format!("join {words} --no-start --timeout 300"));
        join.wait_for_log("Connection refused");
        cluster.start_apiserver();
        join.wait_for_log("signature");
        cluster.start_controllers("", "--controllers=bootstrapsigner");
        assert_eq!(join.wait_for_exit(), 0);
        assert_eq!(join.count_in_log("expired"), 0);
        assert_mentions(&n1.sh(&format!("cat {CONFIG}")), &["clusterCIDR: 10.244.0.0/16"]);
    });
}

#[test]
#[ignore = "needs root"]
fn beside_a_kubelet_join_with_words_ends_with_a_ready_worker() {
    sealed_as_root(|| {
        let Rig { network, cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        Worker::prepare(cluster);
        let worker = Worker::boot(cluster, n1);
        n1.sh("echo 1 > /proc/sys/net/ipv4/ip_forward");
        worker.join();
        wait_condition(cluster, "n1", "Ready", "False");

        cluster.share_settings("clusterCIDR: 10.244.0.0/16\nmtu: 1400");
        worker.sh(&format!("kube-node-agent join {}", cluster.join_words("")));
        let settings = worker.sh(&format!("cat {CONFIG}"));
        assert!(settings.contains("mode: kubelet") && !settings.contains("clusterCIDR"), "{settings}");
        assert_eq!(n1.run(&format!("cat {CNI_FILE}")).json()["plugins"][0]["mtu"], 1400);
        assert_eq!(cluster.condition("n1", "Ready")["status"], "True");
        // The router has no route to pods, so a reply takes NAT.
        let pod = n1.add_pod("p1", &[&cluster.node("n1")["spec"]["podCIDR"].as_str().unwrap().replace(".0/24", ".2")]);
        wait("a reply from outside", || pod.ping(&network.router.ip));
    });
}

#[test]
fn a_host_whose_address_is_on_a_vpn_withdraws_too() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let _vpn = n1.start("tun", "socat -u TUN:172.30.0.1/24,tun-name=t0,up OPEN:/dev/null");
        wait("the VPN to come up", || n1.run("ip link show t0 | grep LOWER_UP").ok());
        n1.run_agent("run --once --mode standalone --node-ip 172.30.0.1").success();
        n1.run_agent("leave --mode standalone").success();
        assert_eq!(cluster.condition("n1", "Ready")["status"], "False");
    });
}
