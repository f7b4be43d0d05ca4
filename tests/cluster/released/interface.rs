//! The release's commands, output and names are all still there. Later releases may add to each.

use std::collections::BTreeSet;

use lab::*;

use super::fixtures::*;
use crate::cloud::aws;
use crate::cloud::mock::Mock;
use crate::metrics::{ADDRESS, fetch};
use crate::support::*;

type Lines = BTreeSet<String>;

#[track_caller]
fn assert_still_offered(name: &str, offered: &Lines) {
    let released = fixture(&format!("interface/{name}"));
    assert_ne!(released, "");
    let missing: Vec<&str> = released.lines().filter(|line| !offered.contains(*line)).collect();
    assert!(missing.is_empty(), "gone from {name}: {missing:#?}\noffered now: {offered:#?}");
}

/// The path and type of each value, such as "routes.peers[].node string".
fn add_keys(keys: &mut Lines, path: &str, value: &Value) {
    let kind = match value {
        Value::Object(fields) => {
            return fields.iter().for_each(|(key, it)| add_keys(keys, &format!("{path}.{key}"), it));
        }
        Value::Array(items) => return items.iter().for_each(|item| add_keys(keys, &format!("{path}[]"), item)),
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    keys.insert(format!("{path} {kind}"));
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[test]
fn every_command_accepts_every_flag() {
    sealed(|| {
        let host = Host::isolated("h");
        // The flags before --help are parsed, and nothing runs.
        assert_eq!(host.run_agent("run --mode=worker --help").code, 2);
        assert_eq!(host.run_agent("run --no-such-flag --help").code, 2);
        let flags = fixture("interface/flags.txt").replace('\n', " ");
        for command in fixture("interface/commands.txt").lines() {
            host.run_agent(&format!("{command} {flags} --help")).success();
            host.run_agent(&format!("{flags} {command} -h")).success();
        }
        for flag in ["--version", "-V"] {
            assert!(host.run_agent(flag).success().starts_with("kube-node-agent "));
        }
    })
}

#[test]
fn exit_codes_keep_their_meaning() {
    sealed(|| {
        let host = Host::isolated("h");
        host.add_nic("eth0", &["192.0.2.11/24"]);
        for (arguments, code) in [
            ("addresses", 0),
            ("node", 0),
            ("cleanup", 0),
            ("addresses --node-ip 192.0.2.99", 1),
            ("routes --cluster-cidr 10.244.0.0/16", 1),
            ("doctor --mode standalone", 1),
            ("", 2),
            ("no-such-command", 2),
            ("run --mode worker", 2),
            ("run", 78),
            ("routes", 78),
            ("node --mode routes-only --cluster-cidr 10.244.0.0/16", 78),
            ("doctor --config /etc/absent.yaml", 78),
        ] {
            let output = host.run_agent(arguments);
            assert_eq!(output.code, code, "{output:?}");
        }
    })
}

/// n1 with the released config file, beside the released peers. Their own agents are not running.
fn site(network: &Network) -> (Cluster, Host) {
    let n1 = network.host(1);
    install_config(&n1);
    provide_metadata(&n1);
    let cluster = cluster_for(network, &[&n1]);
    create_nodes(&cluster, "standalone/nodes.json");
    cluster.delete("/api/v1/nodes/n1");
    (cluster, n1)
}

#[test]
fn reports_keep_their_keys_states_and_checks() {
    sealed(|| {
        let network = Network::new();
        let (cluster, n1) = site(&network);
        let agent = n1.start_agent("run");
        wait_condition(&cluster, "n1", "NetworkUnavailable", "False");
        agent.stop();
        cluster.add_peer("no-range", &["192.0.2.30"], &[]);
        n1.sh("ip route replace 10.244.2.0/24 via 192.0.2.1 proto bird; ip route add unreachable 10.244.77.0/24 proto 107");

        let mut keys = Lines::new();
        for command in ["addresses", "node", "routes", "doctor"] {
            add_keys(&mut keys, command, &n1.run_agent(&format!("{command} -o json")).json());
        }
        assert_still_offered("json-keys.txt", &keys);

        let routes = n1.run_agent("routes -o json --adopt-routes=false").json();
        let state = |row: &Value| format!("{} {} {}", row["node"], row["podCIDR"], row["state"]).replace('"', "");
        assert_still_offered("route-states.txt", &items(&routes["peers"]).map(state).collect());

        n1.sh("rm /etc/kube-node-agent/config.yaml");
        let cloud = format!("--cloud-provider file --metadata-file {METADATA_FILE}");
        let pods = format!("{DUAL} --service-cidr 10.96.0.0/16 --cni-conf-dir /etc/cni/net.d --masquerade {cloud}");
        let (mut checks, mut statuses) = (Lines::new(), Lines::new());
        for (setting, flags) in [
            ("standalone", "--mode standalone".to_owned()),
            ("standalone-with-pods", format!("--mode standalone {pods}")),
            ("kubelet", "--mode kubelet".to_owned()),
            ("kubelet-with-pods", format!("--mode kubelet {pods}")),
            ("routes-only", format!("--mode routes-only {DUAL}")),
            ("no-credentials", "--mode standalone --kubeconfig /etc/absent".to_owned()),
        ] {
            for check in items(&n1.run_agent(&format!("doctor -o json {flags}")).json()["checks"]) {
                checks.insert(format!("{setting} {}", text(&check["name"])));
                statuses.insert(text(&check["status"]).to_owned());
            }
        }
        assert_still_offered("doctor-checks.txt", &checks);
        assert_still_offered("doctor-statuses.txt", &statuses);
    })
}

#[test]
fn the_service_keeps_its_endpoints_metrics_and_names_on_the_node() {
    sealed(|| {
        let network = Network::new();
        let n1 = network.host(1);
        let cluster = cluster_for(&network, &[&n1]);
        let mock = Mock::start(&n1, aws::cloud(&n1.ip));
        let flags =
            format!("{} --node-name n1 --interruption-notices report --metrics-address {ADDRESS}", mock.flags());
        let agent = join(&n1, V4, &flags);
        wait_condition(&cluster, "n1", "NetworkUnavailable", "False");
        wait_condition(&cluster, "n1", "InterruptionNotice", "False");
        for path in ["/readyz", "/healthz"] {
            wait_eq(path, (200, "ok\n".to_owned()), || fetch(&n1, "", path));
        }
        wait("a heartbeat", || fetch(&n1, "", "/metrics").1.contains("heartbeat_age"));
        let (_, metrics) = fetch(&n1, "", "/metrics");
        let types = metrics.lines().filter(|line| line.starts_with("# TYPE"));
        let series = metrics.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0);
        assert_still_offered("metrics.txt", &types.chain(series).map(String::from).collect());

        let mut names = names_on(&cluster.node("n1"));
        agent.stop();
        // The same Node with bad news: a notice, a full disk, and a pod CIDR outside the cluster range.
        mock.set(&aws::item("spot/instance-action"), r#"{"action":"stop","time":"2030-01-02T03:04:05Z"}"#);
        n1.sh("mkdir /var/lib/small; mount -t tmpfs -o size=1m tmpfs /var/lib/small; head -c 950k /dev/zero > /var/lib/small/filler");
        let troubled =
            format!("--cluster-cidr 10.9.0.0/16 --state-dir /var/lib/small --kubeconfig {}/kubeconfig", n1.state_dir);
        let _agent = n1.start_agent(&format!("run --mode standalone {flags} {troubled}"));
        for kind in ["InterruptionNotice", "DiskPressure", "NetworkUnavailable"] {
            wait_condition(&cluster, "n1", kind, "True");
        }
        assert_eq!(fetch(&n1, "", "/readyz").0, 503);
        names.extend(names_on(&cluster.node("n1")));
        assert_still_offered("node.txt", &names);
    })
}

fn names_on(node: &Value) -> Lines {
    let mut names = Lines::new();
    for kind in ["labels", "annotations"] {
        names.extend(node["metadata"][kind].as_object().unwrap().keys().map(|key| format!("{kind} {key}")));
    }
    for (kind, list, fields) in [
        ("taints", &node["spec"]["taints"], &["key", "value", "effect"][..]),
        ("conditions", &node["status"]["conditions"], &["type", "status", "reason"]),
        ("addresses", &node["status"]["addresses"], &["type"]),
    ] {
        for item in items(list) {
            let values: Vec<&str> = fields.iter().map(|field| text(&item[field])).collect();
            names.insert(format!("{kind} {}", values.join(" ")));
        }
    }
    names
}
