//! The node loop with its watch and its Lease, under paused time.

use std::rc::Rc;

use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, spawn_local};

use super::channels::{Inputs, Outputs};
use super::lease::{LeaseChannels, LeaseTask};
use super::task::{Foreign, NodeTask};
use super::wanted::UNINITIALIZED;
use crate::address::Published;
use crate::api::fake::{Call, FakeServer, Received, calls, gaps, pass};
use crate::api::{follow, wire};
use crate::base::node_address::{AddressType, NodeAddress};
use crate::base::testing::{Scratch, with_paused_time};
use crate::config::Mode;
use crate::config::tests::parse;
use crate::health::{Health, Severity};
use crate::machine::Machine;
use crate::probe::{Diagnosis, ProbeVerdict};

struct Rig {
    server: FakeServer,
    health: Rc<Health>,
    task: JoinHandle<Foreign>,
    state_dir: Scratch,
    diagnosis: watch::Sender<Option<Diagnosis>>,
}

impl Rig {
    fn start(settings: &str) -> Rig {
        let mut config = parse(settings).unwrap();
        let state_dir = Scratch::new();
        config.state_dir = state_dir.path().to_owned();
        let server = FakeServer::default();
        let health = Rc::<Health>::default();
        let api = server.api(&health);

        let (events, versions) = mpsc::channel(64);
        let watcher = api.clone();
        spawn_local(async move {
            follow(&watcher, crate::api::Selection::Node("n1"), <wire::Node as wire::Object>::resource_version, events)
                .await
        });
        let (lease_request, lease_status) = (watch::Sender::default(), watch::Sender::default());
        if config.is(Mode::Standalone) {
            let channels = LeaseChannels {
                request: lease_request.subscribe(),
                status: lease_status.clone(),
                stopping: constant(false),
            };
            spawn_local(LeaseTask::new(api.clone(), health.clone(), "n1".into(), state_dir.path(), channels).run());
        }

        let addresses = Some(vec![NodeAddress::new(AddressType::InternalIP, "192.0.2.11")]);
        let diagnosis = watch::Sender::default();
        let inputs = Inputs {
            versions,
            addresses: constant(Published { addresses, ..Published::default() }),
            instance: constant(None),
            notices: constant(Some(Vec::new())),
            network: constant(None),
            findings: constant(None),
            credential_faults: constant(None),
            diagnosis: diagnosis.subscribe(),
            stand_in: constant(Default::default()),
            record: constant(Default::default()),
            settings_warnings: constant(None),
            lease_status: lease_status.subscribe(),
        };
        let outputs = Outputs {
            lease_request,
            record: watch::Sender::default(),
            own: watch::Sender::default(),
            provided: watch::Sender::default(),
            clone_conflict: watch::Sender::default(),
        };
        let machine = Rc::new(Machine { machine_id: "m1".into(), ..Machine::default() });
        let task = NodeTask::new(api, Rc::new(config), health.clone(), machine, "n1".into(), inputs, outputs);
        Rig { server, health, task: spawn_local(task.run()), state_dir, diagnosis }
    }

    fn node(&self) -> Value {
        self.server.node("n1").unwrap()
    }

    fn edit_node(&self, edit: impl FnOnce(&mut Value)) {
        let mut node = self.node();
        edit(&mut node);
        self.server.put_node(node);
    }
}

fn constant<T>(value: T) -> watch::Receiver<T> {
    watch::channel(value).1
}

/// The tasks start when the test first waits.
fn with_agent(settings: &str, test: impl AsyncFnOnce(&mut Rig)) {
    with_paused_time(async { test(&mut Rig::start(settings)).await });
}

fn only(requests: &[Received], call: Call) -> Vec<&Received> {
    requests.iter().filter(|request| request.call == call).collect()
}

fn uninitialized_node() -> Value {
    json!({
        "metadata": {"name": "n1", "uid": "kubelets"},
        "spec": {"taints": [{"key": UNINITIALIZED, "effect": "NoSchedule"}]},
    })
}

#[test]
fn a_pass_of_many_slow_requests_is_not_taken_for_stuck() {
    with_agent("mode: standalone", async |rig| {
        rig.server.slow_down(std::time::Duration::from_secs(28));
        for _ in 0..600 {
            pass(1).await;
            assert_eq!(rig.health.stuck_loop(tokio::time::Instant::now()), None);
        }
        assert!(only(&rig.server.take_requests(), Call::CreateEvent).len() >= 4);
        assert_eq!(rig.health.concerns(), []);
    });
}

#[test]
fn a_standalone_node_is_registered_whole_in_one_request() {
    with_agent("mode: standalone\nnodeLabels: a=1", async |rig| {
        pass(60).await;
        let requests = rig.server.take_requests();
        let writes = [Call::CreateNode, Call::PatchNode, Call::PatchStatus].map(|call| only(&requests, call).len());
        assert_eq!(writes, [1, 0, 0]);
        assert_eq!(rig.node()["metadata"]["labels"]["a"], "1");
        let owner = &rig.server.lease().unwrap()["metadata"]["ownerReferences"][0];
        assert_eq!(owner["uid"], rig.node()["metadata"]["uid"]);
        assert_eq!(rig.health.concerns(), []);
    });
}

#[test]
fn at_rest_it_renews_its_lease_reports_every_five_minutes_and_does_nothing_else() {
    const LONG_AGO: &str = "2020-01-01T00:00:00Z";
    with_agent("mode: standalone", async |rig| {
        pass(1).await;
        rig.edit_node(|node| {
            for condition in node["status"]["conditions"].as_array_mut().unwrap() {
                condition["lastTransitionTime"] = json!(LONG_AGO);
            }
        });
        pass(1).await;
        let concerns = rig.health.subscribe();
        let mut reports = rig.server.take_requests();
        reports.retain(|request| request.call == Call::CreateNode);

        pass(3600).await;
        let requests = rig.server.take_requests();
        assert!(requests.len() <= 8 * 60, "{} requests in an hour", requests.len());
        let expected = [Call::PatchLease, Call::PatchStatus, Call::Watch, Call::Version];
        assert!(requests.iter().all(|request| expected.contains(&request.call)), "{:?}", calls(&requests));
        assert!(only(&requests, Call::Version).len() <= 1);
        assert!((346..=360).contains(&only(&requests, Call::PatchLease).len()));
        assert!(!concerns.has_changed().unwrap());

        for report in only(&requests, Call::PatchStatus) {
            let conditions = report.body["status"]["conditions"].as_array().unwrap();
            assert!(conditions.iter().any(|condition| condition["type"] == "Ready"));
            assert!(conditions.iter().all(|condition| condition["lastTransitionTime"] == LONG_AGO));
            let uid = &rig.node()["metadata"]["uid"];
            assert_eq!(report.body, json!({"metadata": {"uid": uid}, "status": {"conditions": conditions}}));
            reports.push(report.clone());
        }
        // Registration was the first report. The jitter of the host's reading may add a fraction of a second.
        let gaps: Vec<u64> = reports.windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs()).collect();
        assert!(gaps.len() >= 11 && gaps.iter().all(|gap| (240..=300).contains(gap)), "{gaps:?}");
    });
}

#[test]
fn a_node_that_keeps_being_deleted_is_registered_at_a_limited_rate() {
    with_agent("mode: standalone", async |rig| {
        for _ in 0..300 {
            pass(1).await;
            rig.server.delete_node("n1");
        }
        let gaps = gaps(&rig.server.take_requests(), Call::CreateNode);
        // A burst of four, then one in ten seconds.
        assert!(gaps[..3].iter().all(|gap| *gap < 2.0), "{gaps:?}");
        assert!((20..=33).contains(&gaps.len()), "{gaps:?}");

        pass(20).await;
        assert!(rig.server.node("n1").is_some());
        assert_eq!(rig.health.concerns(), []);
    });
}

#[test]
fn without_reregister_a_deleted_node_stays_deleted() {
    with_agent("mode: standalone\nreregister: false", async |rig| {
        pass(1).await;
        assert_eq!(only(&rig.server.take_requests(), Call::CreateNode).len(), 1);
        rig.server.delete_node("n1");
        pass(200).await;
        let mut made = calls(&rig.server.take_requests());
        made.retain(|call| *call != Call::Watch);
        assert_eq!(made, [Call::GetNode]);
        let concern = &rig.health.obstacles()[0];
        assert!(concern.severity == Severity::Fault && concern.message.contains("--reregister is off"));
    });
}

#[test]
fn a_refused_label_holds_up_nothing_else() {
    with_agent("mode: kubelet\nproviderID: a://b\nnodeLabels: bad=1,good=1", async |rig| {
        rig.server.put_node(uninitialized_node());
        rig.server.refuse(|request| request.body.pointer("/metadata/labels/bad").map(|_| 403));
        pass(600).await;
        let node = rig.node();
        assert_eq!(node["metadata"]["labels"], json!({"good": "1"}));
        assert_eq!(node["spec"], json!({"providerID": "a://b", "taints": []}));
        assert_eq!(rig.health.obstacles(), []);
        assert!(rig.health.concerns()[0].message.contains("kubectl label node n1 bad=1"));

        let requests = rig.server.take_requests();
        let tries = requests.iter().filter(|request| request.body.pointer("/metadata/labels/bad").is_some());
        assert!((8..=14).contains(&tries.count()));
        assert_eq!(requests.iter().filter(|request| request.body["reason"] == "UpdateHeldBack").count(), 1);

        rig.server.stop_refusing();
        pass(301).await;
        assert_eq!(rig.node()["metadata"]["labels"]["bad"], "1");
        assert_eq!(rig.health.concerns(), []);
    });
}

#[test]
fn a_refused_label_does_not_keep_the_node_out() {
    with_agent("mode: standalone\nnodeLabels: bad=1,good=1", async |rig| {
        rig.server.refuse(|request| request.body.pointer("/metadata/labels/bad").map(|_| 403));
        pass(1).await;
        let labels = &rig.node()["metadata"]["labels"];
        assert!(labels["good"] == "1" && labels["bad"].is_null(), "{labels}");
    });
}

#[test]
fn after_a_conflict_the_node_is_read_again_and_the_other_write_survives() {
    with_agent("mode: kubelet\nproviderID: a://b", async |rig| {
        // A server error on the taint holds the agent still, while another is added behind its back.
        rig.server.put_node(uninitialized_node());
        rig.server.refuse(|request| request.body.pointer("/spec/taints").map(|_| 500));
        pass(1).await;
        rig.server.freeze_watches();
        let other = json!({"key": "other", "effect": "NoSchedule"});
        rig.edit_node(|node| node["spec"]["taints"].as_array_mut().unwrap().push(other.clone()));
        rig.server.stop_refusing();
        rig.server.take_requests();

        pass(30).await;
        // The last request removes the warning that the taint was held back.
        let expected = [Call::PatchNode, Call::GetNode, Call::PatchNode, Call::CreateEvent, Call::PatchStatus];
        assert_eq!(calls(&rig.server.take_requests()), expected);
        assert_eq!(rig.node()["spec"]["taints"], json!([other]));
        assert_eq!(rig.health.concerns(), []);
    });
}

#[test]
fn beside_a_kubelet_the_registration_file_exists_while_the_node_does() {
    with_agent("mode: kubelet\nproviderID: a://b", async |rig| {
        let file = rig.state_dir.path().join("registered");
        pass(60).await;
        assert!(rig.server.node("n1").is_none() && !file.exists());
        rig.server.put_node(uninitialized_node());
        pass(1).await;
        assert_eq!(std::fs::read_to_string(&file).unwrap(), r#"{"version":1,"uid":"kubelets"}"#);
        rig.server.delete_node("n1");
        pass(1).await;
        assert!(!file.exists());
    });
}

#[test]
fn a_standalone_agent_stops_at_a_node_that_is_not_its_own() {
    with_agent("mode: standalone", async |rig| {
        rig.server.put_node(uninitialized_node());
        pass(1).await;
        assert!(rig.task.is_finished());
        assert!((&mut rig.task).await.unwrap().0.contains("did not register it"));
        let reads = [Call::Version, Call::GetNode, Call::List, Call::Watch];
        assert!(rig.server.take_requests().iter().all(|request| reads.contains(&request.call)));
    });
}

#[test]
fn a_holder_that_was_displaced_writes_nothing_until_the_other_is_gone() {
    with_agent("mode: standalone", async |rig| {
        pass(1).await;
        rig.server.renew_lease();
        rig.edit_node(|node| node["status"]["addresses"] = json!([{"type": "InternalIP", "address": "192.0.2.12"}]));
        pass(1).await;
        let mut requests = rig.server.take_requests();
        for round in 0..60 {
            pass(10).await;
            rig.server.renew_lease();
            if round == 50 {
                assert!(rig.health.obstacles()[0].message.contains("at 192.0.2.12, holds Node n1"));
                rig.server.delete_node("n1");
            }
        }
        requests.retain(|request| request.call == Call::PatchStatus);
        requests.extend(rig.server.take_requests());
        let reads = [Call::GetNode, Call::GetLease, Call::Watch];
        assert!(requests.iter().all(|request| reads.contains(&request.call)), "{:?}", calls(&requests));

        pass(43).await;
        assert_eq!(rig.node()["status"]["addresses"][0]["address"], "192.0.2.11");
        assert_eq!(rig.health.concerns(), []);
    });
}

const BESIDE_A_KUBELET: &str = "mode: kubelet\nclusterCIDR: 10.244.0.0/16";

fn diagnosis(verdict: ProbeVerdict, reason: &'static str) -> Option<Diagnosis> {
    Some(Diagnosis { verdict, reason, message: String::new(), silent_peers: Default::default() })
}

#[test]
fn beside_a_kubelet_the_diagnosis_is_renewed_every_five_minutes() {
    with_agent(BESIDE_A_KUBELET, async |rig| {
        rig.server.put_node(json!({"metadata": {"name": "n1"}}));
        rig.diagnosis.send_replace(diagnosis(ProbeVerdict::Working, "ProbesPass"));
        pass(3600).await;
        let requests = rig.server.take_requests();
        let mut reports = only(&requests, Call::PatchStatus);
        reports.retain(|report| report.body["status"]["conditions"][0]["type"] == "PodNetworkDegraded");
        let gaps: Vec<u64> = reports.windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs()).collect();
        assert!(gaps.len() >= 11 && gaps.iter().all(|gap| (240..=300).contains(gap)), "{gaps:?}");
    });
}

#[test]
fn a_report_that_a_restore_has_undone_is_made_again() {
    with_agent(BESIDE_A_KUBELET, async |rig| {
        let old = "2020-01-01T00:00:00Z";
        rig.server.put_node(json!({"metadata": {"name": "n1"}}));
        rig.diagnosis.send_replace(diagnosis(ProbeVerdict::Working, "ProbesPass"));
        pass(5).await;
        rig.edit_node(|node| node["status"]["conditions"][0]["lastHeartbeatTime"] = json!(old));
        rig.server.take_requests();
        pass(5).await;
        assert_ne!(rig.node()["status"]["conditions"][0]["lastHeartbeatTime"], old);
        assert_eq!(only(&rig.server.take_requests(), Call::PatchStatus).len(), 1);
    });
}

#[test]
fn a_diagnosis_that_an_earlier_run_left_long_ago_is_renewed_at_once() {
    with_agent(BESIDE_A_KUBELET, async |rig| {
        let old = "2020-01-01T00:00:00Z";
        let left = json!({"type": "PodNetworkDegraded", "status": "False", "reason": "ProbesPass", "message": "", "lastHeartbeatTime": old});
        rig.server.put_node(json!({"metadata": {"name": "n1"}, "status": {"conditions": [left]}}));
        pass(5).await;
        assert_eq!(rig.node()["status"]["conditions"][0]["lastHeartbeatTime"], old, "renewed before it was observed");
        rig.diagnosis.send_replace(diagnosis(ProbeVerdict::Working, "ProbesPass"));
        pass(1).await;
        assert_ne!(rig.node()["status"]["conditions"][0]["lastHeartbeatTime"], old);
    });
}

#[test]
fn a_refused_status_causes_no_warning_that_would_be_refused_in_turn() {
    with_agent("mode: kubelet\nproviderID: a://b", async |rig| {
        rig.server.put_node(json!({"metadata": {"name": "n1", "uid": "kubelets"}}));
        rig.server.refuse(|request| (request.call == Call::PatchStatus).then_some(500));
        pass(600).await;
        let requests = rig.server.take_requests();
        let bodies = Vec::from_iter(only(&requests, Call::PatchStatus).into_iter().map(|it| it.body.to_string()));
        assert!(!bodies.is_empty() && bodies.iter().all(|body| !body.contains("warnings")), "{bodies:?}");
    })
}
