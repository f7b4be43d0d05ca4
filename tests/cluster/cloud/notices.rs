//! Interruption notices. These steps run in the lab of `running`.

use std::time::Duration;

use super::running::Instance;
use super::*;

impl Instance<'_> {
    fn notice(&self) -> Value {
        self.cluster.condition(&self.host.name, "InterruptionNotice")
    }

    fn is_cordoned(&self) -> bool {
        self.node()["spec"]["unschedulable"] == true
    }

    #[track_caller]
    fn wait_for_notice(&self, reason: &str) {
        wait_eq("the notice's reason", reason, || self.notice()["reason"].take());
        assert_eq!(self.notice()["status"], "True");
        wait_event(self.cluster, &self.host.name, reason, &[]);
    }

    #[track_caller]
    fn wait_for_no_notice(&self) {
        wait_eq("the notice's status", "False", || self.notice()["status"].take());
    }

    /// Returns once a poll that began after this call has been dealt with.
    fn let_it_poll(&self, path_part: &str) {
        let before = self.mock.count(path_part);
        wait("two more polls", || self.mock.count(path_part) >= before + 2);
    }
}

pub fn aws_notices_are_reported(cluster: &Cluster, host: Host) {
    let aws = Instance::start(cluster, host, aws::cloud, "--interruption-notices report");
    let maintenance = |state| {
        let event = json!({"Code": "system-reboot", "State": state, "NotBefore": "2 Jan 2030 03:04:05 GMT"});
        aws.mock.set(&aws::item("events/maintenance/scheduled"), json!([event]));
    };
    aws.wait_for_no_notice();
    aws.mock.set(&aws::item("events/recommendations/rebalance"), r#"{"noticeTime":"2030-01-02T03:00:00Z"}"#);
    maintenance("canceled");
    aws.wait_for_notice("RebalanceRecommendation");
    maintenance("active");
    aws.wait_for_notice("ScheduledMaintenance");
    aws.mock.set(&aws::item("autoscaling/target-lifecycle-state"), "Terminated");
    aws.wait_for_notice("Termination");
    aws.mock.set(&aws::item("spot/instance-action"), r#"{"action":"stop","time":"2030-01-02T03:04:05Z"}"#);
    aws.wait_for_notice("SpotInterruption");
    assert!(aws.notice()["message"].as_str().unwrap().contains("2030-01-02T03:04:05Z"));

    // Here a 404 also spells "no notice", but not from a service that has lost everything.
    aws.mock.spoil(Fault::Status(404));
    aws.let_it_poll("spot");
    assert_eq!(aws.notice()["reason"], "SpotInterruption");
    assert!(!aws.is_cordoned());
}

pub fn gce_notices_cordon_and_only_our_cordon_is_lifted(cluster: &Cluster, host: Host) {
    let mut gce = Instance::start(cluster, host, gce::cloud, "--interruption-notices cordon");
    let event = gce::item("instance/maintenance-event");
    gce.mock.set(&event, "MIGRATE_ON_HOST_MAINTENANCE");
    gce.wait_for_notice("LiveMigration");
    assert!(!gce.is_cordoned());

    gce.mock.set(&event, "TERMINATE_ON_HOST_MAINTENANCE");
    gce.wait_for_notice("ScheduledMaintenance");
    wait("the cordon", || gce.is_cordoned());

    // Not knowing is no reason to lift it, and the next run still knows whose cordon it is.
    gce.mock.spoil_only("preempted", Fault::Status(500));
    gce.restart();
    gce.let_it_poll("preempted");
    assert!(gce.is_cordoned() && gce.notice()["status"] == "True");
    gce.mock.set(&event, "NONE");
    gce.mock.mend();
    gce.wait_for_no_notice();
    wait("our cordon to be lifted", || !gce.is_cordoned());

    cluster.kubectl(&format!("cordon {}", gce.host.name));
    gce.mock.set(&gce::item("instance/preempted"), "TRUE");
    gce.mock.spoil_only("maintenance-event", Fault::Status(500));
    gce.wait_for_notice("Preemption");
    gce.mock.mend();
    gce.mock.set(&gce::item("instance/preempted"), "FALSE");
    gce.wait_for_no_notice();
    gce.let_it_poll("preempted");
    assert!(gce.is_cordoned(), "the operator's cordon must stay");
}

pub fn azure_events_count_only_for_this_vm(cluster: &Cluster, host: Host) {
    let azure = Instance::start(cluster, host, azure::cloud, "--interruption-notices cordon");
    let schedule = |ours: Option<&str>| {
        let event = |kind, vm| json!({"EventType": kind, "EventStatus": "Started", "Resources": [vm], "NotBefore": ""});
        let events: Vec<_> =
            [event("Terminate", "Pool_30")].into_iter().chain(ours.map(|kind| event(kind, "Pool_3"))).collect();
        azure.mock.set(azure::EVENTS, json!({"DocumentIncarnation": 2, "Events": events}));
    };
    schedule(Some("Freeze"));
    azure.wait_for_notice("Freeze");
    assert!(!azure.is_cordoned());
    schedule(Some("Preempt"));
    azure.wait_for_notice("Preemption");
    wait("the cordon", || azure.is_cordoned());
    schedule(None);
    azure.wait_for_no_notice();
    wait("the cordon to be lifted", || !azure.is_cordoned());

    let requests = azure.mock.requests();
    assert!(requests.iter().all(|request| request.method == "GET"), "no event may be approved");
    assert!(requests.windows(6).all(|six| six[5].time - six[0].time > Duration::from_secs(1)), "Azure's rate limit");
}
