//! `status`, run from a machine that is no Node.

use jiff::{SignedDuration, Timestamp};
use lab::*;

use crate::support::*;

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A Ready Node with no host, whose agent reported this some minutes ago.
fn reporting(name: &str, [status, reason, message]: [&str; 3], minutes_ago: i64) -> Value {
    let record = json!({"version": 1, "release": RELEASE, "mode": "kubelet"});
    let heartbeat = format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(minutes_ago));
    let mut node = peer(name, &[], &[]);
    node["metadata"]["annotations"] = json!({"kube-node-agent/agent": record.to_string()});
    node["status"]["conditions"] = json!([
        {"type": "Ready", "status": "True"},
        {"type": "PodNetworkDegraded", "status": status, "reason": reason, "message": message, "lastHeartbeatTime": heartbeat},
    ]);
    node
}

fn entry(output: &Output, name: &str) -> Value {
    output.json()["nodes"].as_array().unwrap().iter().find(|node| node["node"] == name).unwrap().clone()
}

#[test]
fn status_shows_agents_and_problems_from_any_machine() {
    sealed(|| {
        let Rig { network, cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let desk = network.host(2);
        a_real_agent_is_shown(cluster, n1);
        the_kubeconfig_is_found_as_kubectl_finds_it(cluster, &desk);
        let status = |flags: &str| desk.run_agent(&format!("status --kubeconfig {} {flags}", cluster.admin_kubeconfig));
        a_nodes_clock_does_not_matter(cluster, status);
        problems_come_first(cluster, status);
        a_large_cluster_fits_a_screen(cluster, status);
    })
}

fn a_real_agent_is_shown(cluster: &Cluster, n1: &Host) {
    n1.run_agent("run --once --mode standalone").success();
    let written = cluster.node("n1");
    let record = format!(r#"{{"version":1,"release":"{RELEASE}","mode":"standalone","clusterCIDRs":[]}}"#);
    assert_eq!(written["metadata"]["annotations"]["kube-node-agent/agent"], record);
    assert_eq!(written["metadata"]["managedFields"][0]["manager"], "kube-node-agent");
    n1.run_agent("run --once --mode standalone").success();
    assert_eq!(cluster.node("n1"), written);

    // On a Node, the agent's own kubeconfig serves.
    let output = n1.run(&format!("HOME=/nowhere '{}' status -o json", agent_binary()));
    assert!(output.ok(), "{output:?}");
    let mut shown = entry(&output, "n1");
    assert!(shown["lastWord"].take().as_str().unwrap().parse::<Timestamp>().unwrap() <= Timestamp::now());
    let expected = json!({
        "node": "n1", "version": RELEASE, "mode": "standalone", "lastWord": null, "encryption": "off",
        "state": "unchecked", "reason": "NoReport", "problem": null, "warnings": [],
    });
    assert_eq!(shown, expected);

    // What it said when it still had a cluster range does not count.
    let mut conditions = written["status"]["conditions"].as_array().unwrap().clone();
    conditions.retain(|condition| condition["type"] != "PodNetworkDegraded");
    conditions.push(reporting("n1", ["False", "ProbesPass", ""], 60)["status"]["conditions"][1].take());
    cluster.patch("/api/v1/nodes/n1/status", &json!({"status": {"conditions": conditions}}));
    let output = n1.run(&format!("HOME=/nowhere '{}' status -o json", agent_binary()));
    assert_eq!(entry(&output, "n1")["reason"], "NoReport");
}

fn the_kubeconfig_is_found_as_kubectl_finds_it(cluster: &Cluster, desk: &Host) {
    write(&format!("{}/etc/kube-node-agent/config.yaml", desk.dir), "not: [valid");
    let admin = &cluster.admin_kubeconfig;
    let nobody = cluster.kubeconfig("nobody", &[]);
    let mut rest: Value = read(admin).parse().unwrap();
    let users = write("users.kubeconfig", json!({"current-context": "", "users": rest["users"].take()}).to_string());
    let rest = write("rest.kubeconfig", rest.to_string());
    write("home/.kube/config", read(admin));

    for (environment, arguments, code, expected) in [
        (format!("HOME={DIR}/home"), "status".to_owned(), 0, "1 Node: "),
        (format!("KUBECONFIG={users}:/missing:{rest}:{nobody}"), "status".to_owned(), 0, "1 Node: "),
        (format!("KUBECONFIG={nobody}"), format!("--kubeconfig {admin} status"), 0, "1 Node: "),
        (format!("HOME={DIR}/home KUBECONFIG={nobody}"), "status".to_owned(), 1, "cannot list resource \"nodes\""),
        (format!("HOME={DIR}/home KUBECONFIG=/missing"), "status".to_owned(), 1, "no file in KUBECONFIG=/missing"),
        ("HOME=/nowhere".to_owned(), "status".to_owned(), 1, "set --kubeconfig or KUBECONFIG"),
    ] {
        let unprivileged = "setpriv --bounding-set=-all --inh-caps=-all";
        let output = desk.run(&format!("{environment} {unprivileged} '{}' {arguments}", agent_binary()));
        assert_eq!(output.code, code, "{output:?}");
        assert_mentions(&(output.stdout + &output.stderr), &[expected]);
    }
}

fn a_nodes_clock_does_not_matter(cluster: &Cluster, status: impl Fn(&str) -> Output) {
    let an_hour_behind = reporting("slow-clock", ["False", "ProbesPass", ""], 60);
    // The server tracks writers only on an object that was created with some field.
    cluster.create("/api/v1/nodes", &json!({"metadata": an_hour_behind["metadata"]}));
    let as_an_agent = "/api/v1/nodes/slow-clock/status?fieldManager=kube-node-agent";
    cluster.patch(as_an_agent, &an_hour_behind);
    assert_mentions(&status("").success(), &["2 Nodes: 0 with a problem, 1 not checked, 1 ok"]);
}

fn problems_come_first(cluster: &Cluster, status: impl Fn(&str) -> Output) {
    let mut routing = reporting("routing", ["False", "NothingToProbe", ""], 1);
    let announcement = json!({"version": 1, "routing": "auto", "prefixes": ["192.0.2.0/24"], "vni": 107, "port": 8473});
    routing["metadata"]["annotations"]["kube-node-agent/network"] = json!(announcement.to_string());
    for node in [
        routing,
        reporting("effect", ["True", "PeerFault", "see Node faulty"], 1),
        reporting("faulty", ["True", "ForwardingOff", &format!("\u{1b}[2J\nforged{}", "x".repeat(70_000))], 1),
        reporting("quiet", ["False", "ProbesPass", ""], 20),
        peer("bare", &["198.51.100.13"], &["10.244.3.0/24"]),
    ] {
        cluster.create("/api/v1/nodes", &node);
    }

    let table = status("");
    assert_eq!(table.code, 1, "{table:?}");
    let names = Vec::from_iter(table.stdout.lines().map_while(|line| line.split_whitespace().next()));
    assert_eq!(names, ["NODE", "faulty", "bare", "quiet", "effect", "n1", "routing", "slow-clock"]);
    assert_mentions(&table.stdout, &["ForwardingOff: \\u{1b}[2J\\nforged", "20m ago", "AgentSilent"]);
    assert!(table.stdout.len() < 4000, "{table:?}");

    let json = status("-o json");
    assert_eq!(json.code, 1);
    assert_eq!(entry(&json, "effect")["problem"], "see Node faulty");
    let bare = entry(&json, "bare");
    assert_eq!([&bare["version"], &bare["encryption"]], [&Value::Null; 2]);
    assert_mentions(bare["problem"].as_str().unwrap(), &["198.51.100.13", "run kube-node-agent"]);
}

fn a_large_cluster_fits_a_screen(cluster: &Cluster, status: impl Fn(&str) -> Output) {
    for n in 0..100 {
        cluster.create("/api/v1/nodes", &reporting(&format!("a{n}"), ["True", "TunnelBlocked", "open UDP 8473"], 1));
        cluster.create("/api/v1/nodes", &reporting(&format!("b{n}"), ["False", "ProbesPass", ""], 1));
    }
    let table = status("").stdout;
    assert!(table.lines().count() < 30, "{table}");
    assert_mentions(&table, &["see Node faulty", "(90 more)", "207 Nodes: 104 with a problem, 2 not checked, 101 ok"]);
    assert_eq!(status("--all").stdout.lines().take_while(|line| !line.is_empty()).count(), 1 + 207);
    assert_eq!(status("-o json").json()["nodes"].as_array().unwrap().len(), 207);
}
