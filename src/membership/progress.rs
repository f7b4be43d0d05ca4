//! Follows the service that `join` has started, until the host is a member or it is clear why not.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use tokio::time::{sleep, timeout};

use super::Print;
use crate::api::Credentials;
use crate::config::{Config, Mode};
use crate::doctor;
use crate::node::{self, ConditionKind};
use crate::snapshot::{Service, find_service, survey};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// An obstacle is printed only once it has lasted for this many polls.
const POLLS_BEFORE_PRINTING: usize = 4;

#[derive(Debug, PartialEq)]
pub enum Progress {
    Waiting(Vec<String>),
    Done(String),
    Ended,
}

pub enum WaitError {
    ServiceEnded,
    TimedOut { obstacles: Vec<String> },
}

/// Returns the closing line.
pub async fn follow(
    mut poll: impl AsyncFnMut() -> Progress,
    time_limit: Duration,
    print: Print<'_>,
) -> Result<String, WaitError> {
    let mut obstacles = vec!["the service has not answered".to_owned()];
    let following = async {
        let mut said = BTreeSet::new();
        let mut polls = 0;
        loop {
            match poll().await {
                Progress::Done(line) => return Ok(line),
                Progress::Ended => return Err(WaitError::ServiceEnded),
                Progress::Waiting(now) => {
                    polls = if now == obstacles { polls + 1 } else { 1 };
                    obstacles = now;
                }
            }
            for obstacle in obstacles.iter().filter(|_| polls >= POLLS_BEFORE_PRINTING) {
                if said.insert(obstacle.clone()) {
                    print(&format!("not yet: {obstacle}"));
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    timeout(time_limit, following).await.unwrap_or(Err(WaitError::TimedOut { obstacles }))
}

/// Reads the state of the service and of its Node.
pub async fn poll_host(config: &Config) -> Progress {
    let obstacles = match find_service().await {
        Ok(Service::Answering { status, .. }) => status.obstacles,
        Ok(Service::Absent) => return Progress::Ended,
        Ok(_) => vec!["the service does not answer".to_owned()],
        Err(why) => vec![why],
    };
    let certificate = Credentials::read(&config.kubeconfig).ok().and_then(|found| found.certificate);
    let certified = certificate.and_then(|certificate| node::certified_name(&certificate.user));
    let Some(name) = config.node.name.clone().filter(|_| config.is_default_worker).or(certified) else {
        return Progress::Waiting(obstacles);
    };
    let has_kubelet = doctor::running_kubelet() != Ok(None);
    if !config.node.register && !has_kubelet {
        return Progress::Done(format!(
            "the agent has its certificate, and waits for a kubelet to register Node {name}"
        ));
    }
    if !obstacles.is_empty() {
        return Progress::Waiting(obstacles);
    }
    match survey::quiet_api(config).get::<Node>(&name).await {
        Ok(node) => judge(&name, node.as_ref(), config, has_kubelet),
        Err(error) => Progress::Waiting(vec![format!("cannot read Node {name}: {error}")]),
    }
}

/// For a service that is ready.
fn judge(name: &str, node: Option<&Node>, config: &Config, has_kubelet: bool) -> Progress {
    let Some(node) = node else { return Progress::Waiting(vec![format!("there is no Node {name}")]) };
    let ready = ConditionKind::Ready.find(node);
    let has_range = config.network.is_some() || config.awaits_range();
    let is_pod_network = has_range && config.pod_setup.wanted_dir(config.mode).is_some();
    if ready.is_some_and(|ready| ready.status == "True") {
        Progress::Done(format!("Node {name} is Ready"))
    } else if config.is(Mode::Kubelet) && !has_kubelet {
        Progress::Done(format!("the agent is ready; Node {name} is not, until a kubelet runs"))
    } else if config.is(Mode::Kubelet) && !is_pod_network {
        Progress::Done(format!("the agent is ready; Node {name} is not, and needs another program's CNI file"))
    } else {
        let why = ready.and_then(|ready| ready.message.as_deref()).unwrap_or("it has no Ready condition");
        Progress::Waiting(vec![format!("Node {name} is not Ready: {why}")])
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Hangs after its last step.
    fn scripted(mut steps: impl Iterator<Item = Progress>) -> impl AsyncFnMut() -> Progress {
        async move || match steps.next() {
            Some(progress) => progress,
            None => std::future::pending().await,
        }
    }

    fn waiting(text: &str, polls: usize) -> impl Iterator<Item = Progress> {
        (0..polls).map(move |_| Progress::Waiting(vec![text.to_owned()]))
    }

    #[test]
    fn a_worker_is_waited_for_wherever_the_agent_can_make_it_ready() {
        let ready = serde_json::json!({"type": "Ready", "status": "False", "message": "no network"});
        let node: Node = serde_json::from_value(serde_json::json!({"status": {"conditions": [ready]}})).unwrap();
        let network = "clusterCIDR: 10.244.0.0/16\ncniConfDir: /etc/cni/net.d";
        for (settings, has_kubelet, waits) in [(network, true, true), (network, false, false), ("", true, false)] {
            let config = crate::config::tests::parse(&format!("mode: kubelet\n{settings}")).unwrap();
            let waiting = Progress::Waiting(vec!["Node n1 is not Ready: no network".to_owned()]);
            assert_eq!(judge("n1", Some(&node), &config, has_kubelet) == waiting, waits, "{settings}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn what_lasts_is_said_once() {
        let said = RefCell::new(Vec::new());
        let script = waiting("brief", 2).chain(waiting("long", 20)).chain([Progress::Done("done".into())]);
        let outcome =
            follow(scripted(script), Duration::from_secs(60), &|line| said.borrow_mut().push(line.to_owned())).await;
        assert_eq!((outcome.ok().as_deref(), said.take()), (Some("done"), vec!["not yet: long".to_owned()]));
    }

    #[tokio::test(start_paused = true)]
    async fn the_deadline_holds_for_a_poll_that_hangs_and_gives_the_last_obstacle() {
        let outcome =
            follow(scripted(waiting("first", 1).chain(waiting("last", 1))), Duration::from_secs(60), &|_| {}).await;
        assert!(matches!(outcome, Err(WaitError::TimedOut { obstacles }) if obstacles == ["last"]));
        let outcome = follow(async || Progress::Ended, Duration::from_secs(60), &|_| {}).await;
        assert!(matches!(outcome, Err(WaitError::ServiceEnded)));
    }
}
