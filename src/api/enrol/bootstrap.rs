//! Joins with a bootstrap token, and renews the certificate that it obtained.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::signing::{SUBJECT, SigningError, obtain};
use crate::api::NODE_USER_PREFIX;
use crate::api::auth::{Certificate, Credentials};
use crate::api::client::{Api, BOOTSTRAP_SUBJECT};
use crate::base::disk;
use crate::base::retry::{Backoff, jittered};
use crate::health::Severity;

/// Sleeps are cut into pieces this long, since the wall clock may jump and the file may be replaced.
const RECHECK: Duration = Duration::from_secs(30);
/// After a failure that only a person can fix.
const LONG_PAUSE: Duration = Duration::from_secs(240);
/// A certificate that is refused for this long will not be accepted again: the cluster or its CA is new.
const LASTING_REJECTION: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
enum Action {
    Wait(Duration),
    /// Ask for a certificate with the one that we hold.
    Renew,
    /// Ask for a certificate with the bootstrap token.
    Join,
    /// Join, although the certificate has not expired, unless the server accepts it again first.
    Rejoin,
}

/// Renewal is due after `share` of the certificate's life. That counts from when the file was `written`, because
/// signers backdate `notBefore` by minutes.
fn due_for(certificate: &Certificate, user: &str, written: Timestamp, share: f64, now: Timestamp) -> Action {
    if certificate.user != user || certificate.not_after <= now {
        return Action::Join;
    }
    let start = certificate.not_before.max(written).as_millisecond();
    let lifetime = certificate.not_after.as_millisecond() - start;
    let renew_at = start + (lifetime as f64 * share) as i64;
    let left = renew_at - now.as_millisecond();
    if left > 0 { Action::Wait(RECHECK.min(Duration::from_millis(left.unsigned_abs()))) } else { Action::Renew }
}

struct Bootstrap<'a> {
    api: &'a Api,
    /// The kubeconfig that holds the bootstrap token.
    token_file: Option<&'a Path>,
    user: String,
    renewal_share: f64,
    backoff: Backoff,
    last_obtained: Option<Instant>,
}

/// Never returns. A kubeconfig that someone else wrote is never touched.
pub async fn maintain_certificate(api: &Api, bootstrap: Option<&Path>, node: &str) {
    super::migrate::certificate_authority(api, bootstrap).await;
    let mut task = Bootstrap {
        api,
        token_file: bootstrap,
        user: format!("{NODE_USER_PREFIX}{node}"),
        renewal_share: 0.7 + 0.2 * fastrand::f64(),
        backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(16)),
        last_obtained: None,
    };
    loop {
        task.step().await;
    }
}

impl Bootstrap<'_> {
    async fn step(&mut self) {
        let (outcome, severity) = match self.inspect().await {
            Action::Wait(time) => {
                self.api.health.clear(SUBJECT);
                self.api.health.clear(BOOTSTRAP_SUBJECT);
                self.backoff.reset();
                timeout(time, self.api.connection_failed.notified()).await.ok();
                return;
            }
            Action::Renew => (obtain(self.api, self.api, &self.user, Severity::Warning).await, Severity::Warning),
            Action::Join => (self.join().await, Severity::Fault),
            Action::Rejoin => tokio::select! {
                outcome = self.join() => (outcome, Severity::Fault),
                () = self.accepted_again() => return,
            },
        };
        match outcome {
            Ok(()) => {
                self.api.health.clear(SUBJECT);
                self.last_obtained = Some(Instant::now());
            }
            // The client has put it on the health board.
            Err(SigningError::Api(error)) if error.is_general() => {}
            Err(error) => {
                self.api.health.raise(SUBJECT, severity, &error);
                if matches!(error, SigningError::Denied { .. } | SigningError::Expired { .. }) {
                    sleep(jittered(LONG_PAUSE, 0.25)).await;
                }
            }
        }
        sleep(self.backoff.delay()).await;
    }

    async fn inspect(&self) -> Action {
        let path = self.api.kubeconfig.clone();
        match disk::run(&self.api.kubeconfig, move || KubeconfigState::read(&path)).await {
            Ok(KubeconfigState::Ours { .. }) if self.should_rejoin().await => Action::Rejoin,
            Ok(KubeconfigState::Ours { certificate, written }) => {
                due_for(&certificate, &self.user, written, self.renewal_share, Timestamp::now())
            }
            Ok(KubeconfigState::Absent) if self.token_file.is_some() => Action::Join,
            Ok(KubeconfigState::Absent | KubeconfigState::Other) | Err(_) => Action::Wait(RECHECK),
        }
    }

    fn rejected_since(&self) -> Option<Instant> {
        self.api.reachability.borrow().rejected_since()
    }

    async fn should_rejoin(&self) -> bool {
        let rejected_for_long = self.rejected_since().is_some_and(|since| since.elapsed() > LASTING_REJECTION);
        // If the server rejects every new certificate too, we must not ask for them in a tight loop.
        let asked_lately = self.last_obtained.is_some_and(|time| time.elapsed() <= LONG_PAUSE);
        let Some(token_file) = self.token_file.filter(|_| rejected_for_long && !asked_lately) else { return false };
        let path = token_file.to_owned();
        disk::run(token_file, move || path.exists()).await.unwrap_or(false)
    }

    async fn join(&self) -> Result<(), SigningError> {
        let Some(token_file) = self.token_file else {
            return Err(SigningError::NoToken(self.api.kubeconfig.display().to_string()));
        };
        let requester = self.api.for_bootstrap(token_file);
        obtain(&requester, self.api, &self.user, Severity::Waiting).await
    }

    async fn accepted_again(&self) {
        while self.rejected_since().is_some() {
            sleep(Duration::from_secs(1)).await;
        }
    }
}

/// What is at the path of the agent's kubeconfig.
enum KubeconfigState {
    Absent,
    Ours { certificate: Certificate, written: Timestamp },
    Other,
}

impl KubeconfigState {
    /// Blocks.
    fn read(path: &Path) -> KubeconfigState {
        let ours = Credentials::read(path).ok().filter(|credentials| credentials.obtained_by_us);
        let modified = path.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.try_into().ok());
        match (ours.and_then(|credentials| credentials.certificate), modified) {
            (Some(certificate), Some(written)) => KubeconfigState::Ours { certificate, written },
            _ if matches!(path.try_exists(), Ok(false)) => KubeconfigState::Absent,
            _ => KubeconfigState::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_comes_late_in_the_time_that_we_have_held_the_certificate() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let certificate = Certificate { user: "a".into(), not_before: at(700), not_after: at(1100) };
        for (user, now, expected) in [
            ("a", 1000, Action::Wait(RECHECK)),
            ("a", 1070, Action::Wait(Duration::from_secs(10))),
            ("a", 1080, Action::Renew),
            ("a", 1100, Action::Join),
            ("b", 1000, Action::Join),
        ] {
            assert_eq!(due_for(&certificate, user, at(1000), 0.8, at(now)), expected, "{user} at {now}");
        }
    }
}
