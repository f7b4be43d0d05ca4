//! `/metrics`, `/healthz` and `/readyz`: what they say, and the bounds on requests.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use lab::*;

use crate::support::*;

#[test]
fn the_endpoints_tell_the_truth_within_bounds() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::stopped([Near(1)]);
        cluster.enroll(n1);
        let metadata = write("metadata.yaml", "zone: a\n");
        let agent = n1.start_agent(&format!(
            "run --mode standalone --cluster-cidr 10.244.0.0/16 --pod-cidr 10.244.1.0/24 \
             --cloud-provider file --metadata-file {metadata} {METRICS}"
        ));

        is_alive_but_not_ready_without_the_api_server(n1);
        cluster.start_apiserver();
        cluster.let_nodes_watch_nodes();
        wait_eq("readiness", (200, "ok\n".to_owned()), || fetch(n1, "", "/readyz"));
        figures_follow_events_and_series_do_not_grow(cluster, n1);
        the_alerts_and_the_manual_name_real_metrics(n1);
        requests_are_bounded(n1, &agent);
        a_taken_port_is_explained(n1);
    });
}

fn is_alive_but_not_ready_without_the_api_server(host: &Host) {
    wait("the reason", || fetch(host, "", "/readyz").1.contains(API_URL));
    assert_eq!(fetch(host, "", "/readyz").0, 503);
    assert_eq!(fetch(host, "", "/healthz"), (200, "ok\n".to_owned()));
    let metrics = scrape(host);
    assert_eq!(metrics["ready"], 0.0);
    assert!(metrics[r#"api_errors_total{kind="unreachable"}"#] > 0.0);
    assert!(!metrics.contains_key("heartbeat_age_seconds"), "there has been no heartbeat");
}

fn figures_follow_events_and_series_do_not_grow(cluster: &Cluster, host: &Host) {
    let before = scrape(host);
    for index in 20..40 {
        cluster.add_peer(&format!("p{index}"), &[&format!("192.0.2.{index}")], &[&format!("10.244.{index}.0/24")]);
    }
    cluster.add_peer("stray", &["203.0.113.9"], &["10.244.9.0/24"]);
    wait_eq("peers by state", [20.0, 1.0], || {
        let metrics = scrape(host);
        ["direct", "skipped"].map(|state| metrics[&format!(r#"peers{{state="{state}"}}"#)])
    });
    assert_eq!(scrape(host)["repairs_total"], 0.0);
    host.sh("ip route del 10.244.20.0/24");
    wait_eq("repairs", 1.0, || scrape(host)["repairs_total"]);

    let after = scrape(host);
    assert!(before.keys().eq(after.keys()), "{before:?} became {after:?}");
    assert_eq!(after["ready"], 1.0);
    assert!(after["reconcile_seconds_count"] > before["reconcile_seconds_count"]);
    assert!(after["heartbeat_age_seconds"] < 40.0);
    let left = after["certificate_expiry_timestamp_seconds"] - sh("date +%s").trim().parse::<f64>().unwrap();
    assert!((85_000.0..=86_400.0).contains(&left), "the lab's certificates last a day, not {left} s");
}

fn the_alerts_and_the_manual_name_real_metrics(host: &Host) {
    let histogram =
        |name: &str| ["_bucket", "_sum", "_count"].iter().fold(name, |name, end| name.trim_end_matches(end)).to_owned();
    let served: BTreeSet<String> =
        scrape(host).keys().map(|series| histogram(series.split('{').next().unwrap())).collect();
    let in_file = |file: &str| read(&format!("{}/{file}", env!("CARGO_MANIFEST_DIR")));
    // The tests of WireGuard and of the stand-in pod read these.
    let elsewhere = ["unencrypted_peers", "wireguard_peers", "free_pod_addresses", "pod_network_degraded_reason"];
    let all = &served | &BTreeSet::from(elsewhere.map(String::from));
    let alerts = in_file("packaging/prometheus/alerts.yaml");
    let alerts = metrics_named_in(alerts.split_once("name: kube-node-agent-controller").unwrap().0);
    assert!(!alerts.is_empty() && alerts.is_subset(&all), "{alerts:?} are not all among {all:?}");
    assert_eq!(metrics_named_in(&in_file("docs/monitoring.md")), all);
}

fn requests_are_bounded(host: &Host, agent: &Process) {
    assert_eq!(fetch(host, "", "/other").0, 404);
    assert_eq!(fetch(host, "-X POST", "/metrics").0, 405);
    assert_eq!(fetch(host, &format!("-H 'Large: {}'", "x".repeat(9000)), "/metrics").0, 431);

    let at_rest = agent.usage().descriptors;
    let connect = |_| {
        let mut stream = TcpStream::connect(METRICS_ADDRESS).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(b"GET /metrics HT").unwrap();
        stream
    };
    let unfinished: Vec<TcpStream> = host.inside(|| (0..200).map(connect).collect());
    // If they were served 32 at a time until their deadline, this would take 18 s.
    assert_eq!(fetch(host, "-m 10", "/healthz").0, 200);
    // The agent's other work opens a few files and sockets too.
    outlasts(HTTP_DEADLINE, "at most 32 connections", || agent.usage().descriptors <= at_rest + 32 + 8);
    for mut stream in unfinished {
        let end = stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset)), "the agent does not hang up: {end:?}");
    }
}

fn a_taken_port_is_explained(host: &Host) {
    // Without that capability it is no rival for the network namespace, and gets as far as the port.
    let command = format!("{} run --mode standalone --state-dir {DIR}/second {METRICS}", agent_binary());
    let second = host.run(&format!("setpriv --bounding-set=-net_admin {command}"));
    assert!(second.code == 1 && second.stderr.contains(METRICS_ADDRESS), "{second:?}");
}
