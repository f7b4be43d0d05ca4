//! The Lease's loop under paused time, alone and against another on the same server.

use tokio::task::{JoinHandle, spawn_local};

use super::*;
use crate::api::fake::{Call, FakeServer, assert_backs_off, calls, gaps, pass};
use crate::base::testing::{Scratch, with_paused_time};
use crate::node::lease::request::Fingerprint;

/// It starts when the test first waits.
struct Agent {
    health: Rc<Health>,
    request: watch::Sender<Option<LeaseRequest>>,
    status: watch::Receiver<LeaseStatus>,
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

fn request(uid: &str, hint: OwnerHint) -> Option<LeaseRequest> {
    let mut fingerprint = Fingerprint::default();
    fingerprint.uid = uid.to_owned();
    Some(LeaseRequest { fingerprint, hint })
}

impl Agent {
    fn start(server: &FakeServer, state_dir: &Scratch, hint: OwnerHint) -> Agent {
        let health = Rc::<Health>::default();
        let request = watch::Sender::new(request("first", hint));
        let (told, status) = watch::channel(LeaseStatus::Idle);
        let (stop, stopping) = watch::channel(false);
        let channels = LeaseChannels { request: request.subscribe(), status: told, stopping };
        let task = LeaseTask::new(server.api(&health), health.clone(), "n1".into(), state_dir.path(), channels);
        Agent { health, request, status, stop, task: spawn_local(task.run()) }
    }

    fn holds(&self) -> bool {
        matches!(*self.status.borrow(), LeaseStatus::Held(_))
    }

    fn has_yielded(&self) -> bool {
        *self.status.borrow() == LeaseStatus::Yielded && !self.health.obstacles().is_empty()
    }
}

fn with_holder(test: impl AsyncFnOnce(FakeServer, Agent, &Scratch)) {
    with_paused_time(async {
        let (server, state_dir) = (FakeServer::default(), Scratch::new());
        let holder = Agent::start(&server, &state_dir, OwnerHint::Free);
        test(server, holder, &state_dir).await;
    });
}

#[test]
fn the_lease_is_created_once_and_renewed_every_ten_seconds() {
    with_holder(async |server, _holder, _| {
        pass(600).await;
        let requests = server.take_requests();
        assert_eq!(calls(&requests)[..2], [Call::GetLease, Call::CreateLease]);
        assert!(requests[2..].iter().all(|request| request.call == Call::PatchLease));
        let gaps = gaps(&requests, Call::PatchLease);
        assert!(gaps.len() >= 56 && gaps.iter().all(|gap| (10.0..10.41).contains(gap)), "{gaps:?}");
    });
}

#[test]
fn the_deadline_is_long_only_while_the_server_proves_slow() {
    with_holder(async |server, holder, _| {
        pass(1).await;
        for seconds in [6, 10, 30] {
            server.slow_down(Duration::from_secs(seconds));
            pass(200).await;
            server.take_requests();
            pass(200).await;
            let gaps = gaps(&server.take_requests(), Call::PatchLease);
            assert!(gaps.len() >= 5 && gaps.iter().all(|gap| *gap < 31.0), "{seconds}: {gaps:?}");
            assert_eq!(holder.health.concerns(), []);
        }
        server.slow_down(Duration::ZERO);
        pass(60).await;
        server.slow_down(Duration::from_secs(3600));
        pass(16).await;
        assert!(holder.health.obstacles()[0].message.contains("no answer in 5 s"));
    });
}

#[test]
fn a_lease_that_is_read_but_not_renewed_is_not_ready() {
    with_holder(async |server, holder, _| {
        pass(1).await;
        server.refuse(|request| (request.call == Call::PatchLease).then_some(503));
        pass(11).await;
        server.api(&holder.health).server_version().await.unwrap();
        assert!(holder.health.obstacles()[0].message.contains("its last renewal failed"));
    });
}

#[test]
fn a_refused_renewal_backs_off_and_is_a_fault_until_one_succeeds() {
    with_holder(async |server, holder, _| {
        server.refuse(|request| (request.call != Call::GetLease).then_some(403));
        pass(60).await;
        assert_backs_off(&gaps(&server.take_requests(), Call::CreateLease));
        assert!(holder.health.obstacles()[0].message.contains("system:node:n1"));
        assert_eq!(holder.health.metrics.last_heartbeat.get(), None);
        assert!(holder.holds(), "the Node must still be written");

        server.stop_refusing();
        pass(8).await;
        assert_eq!(holder.health.concerns(), []);
        assert!(holder.health.metrics.last_heartbeat.get().is_some());
    });
}

#[test]
fn an_identity_that_may_not_read_the_lease_does_not_take_it() {
    with_holder(async |server, holder, _| {
        server.refuse(|request| (request.call == Call::GetLease).then_some(403));
        pass(60).await;
        assert!(!holder.holds() && server.lease().is_none());
        assert!(holder.health.obstacles()[0].message.contains("system:node:n1"));
    });
}

#[test]
fn the_lease_is_not_renewed_without_a_node_and_follows_a_new_one_at_once() {
    with_holder(async |server, holder, _| {
        let owner = || server.lease().unwrap()["metadata"]["ownerReferences"][0]["uid"].clone();
        pass(1).await;
        assert_eq!(owner(), "first");

        server.take_requests();
        holder.request.send_replace(None);
        pass(55).await;
        assert_eq!(calls(&server.take_requests()), []);

        holder.request.send_replace(request("second", OwnerHint::Free));
        pass(1).await;
        assert_eq!(owner(), "second");
    });
}

#[test]
fn a_clone_yields_through_outages_and_takes_over_only_from_a_dead_holder() {
    with_holder(async |server, holder, state_dir| {
        pass(5).await;
        server.refuse(|_| Some(503));
        let clone_dir = Scratch::new();
        let clone = Agent::start(&server, &clone_dir, OwnerHint::Unknown);
        for _ in 0..20 {
            server.refuse(|_| Some(503));
            pass(100).await;
            server.stop_refusing();
            pass(30).await;
            assert!(holder.holds() && clone.has_yielded());
        }
        assert_eq!(clone.health.metrics.last_heartbeat.get(), None);

        holder.task.abort();
        pass(29).await;
        assert!(clone.has_yielded());
        pass(14).await;
        assert!(clone.holds());

        let returned = Agent::start(&server, state_dir, OwnerHint::Unknown);
        pass(60).await;
        assert!(clone.holds() && returned.has_yielded());
    });
}

#[test]
fn of_two_that_both_believe_that_they_hold_it_one_is_left() {
    with_holder(async |server, holder, _| {
        pass(5).await;
        let twin_dir = Scratch::new();
        let twin = Agent::start(&server, &twin_dir, OwnerHint::Restart);
        pass(20).await;
        for _ in 0..100 {
            assert!(twin.holds() && holder.has_yielded());
            pass(3).await;
        }
    });
}

#[test]
fn after_a_crash_and_a_reboot_it_waits_for_one_missed_renewal() {
    with_holder(async |server, holder, state_dir| {
        pass(5).await;
        holder.task.abort();
        let rebooted = Agent::start(&server, state_dir, OwnerHint::Unknown);
        pass(12).await;
        assert_eq!(*rebooted.status.borrow(), LeaseStatus::Checking);
        pass(2).await;
        assert!(rebooted.holds());
    });
}

#[test]
fn after_an_orderly_stop_it_does_not_wait() {
    with_holder(async |server, holder, state_dir| {
        pass(25).await;
        holder.stop.send_replace(true);
        holder.task.await.unwrap();
        let rebooted = Agent::start(&server, state_dir, OwnerHint::Unknown);
        pass(1).await;
        assert!(rebooted.holds());
        assert!(!state_dir.path().join(LastRenewals::FILE).exists());
    });
}
