//! The loop that reads the cluster's settings, and ends when the service must start anew with others.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::source::Cluster;
use super::step::{Step, next_step};
use crate::api::{self, CLUSTER_SETTINGS, KUBEADM_CONFIG, SettingsText, kubeadm_ranges};
use crate::base::retry::{Backoff, jittered};
use crate::base::text::join;
use crate::base::{publish, store};
use crate::config::{ClusterSettings, Config, HostSettings, Keys, StoredSettings};
use crate::health::{Health, Readiness, Severity};
use crate::node::Warning;

/// Each agent asks at a phase of its own, so the lists that follow an edit are spread over this time. A watch would
/// wake them all at once, and take as many requests.
const INTERVAL: Duration = Duration::from_secs(45);
/// A path closes only this long after it was seen unused. That outlasts a peer's move of its routes.
const SETTLING: Duration = Duration::from_secs(15);
/// New settings are in place after the first of these times, and the API server must answer within the second.
const BEFORE_TRIAL: Duration = Duration::from_secs(10);
const TRIAL: Duration = Duration::from_secs(30);

const REFUSED: &str = "SettingsRefused";
const PENDING: &str = "SettingsPending";
pub const DIFFERS: &str = "SettingsDiffer";

/// What the service is doing while the follower runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    /// Nothing, until it has the cluster's settings.
    Blocked,
    /// It has never routed, so it has no traffic to lose.
    New,
    Running,
}

pub struct Follower<C> {
    pub cluster: C,
    pub host: Rc<HostSettings>,
    pub stored: StoredSettings,
    pub start: Start,
    pub health: Rc<Health>,
    pub readiness: Readiness,
    pub warnings: watch::Sender<Option<Vec<Warning>>>,
    /// Cuts the wait for the next reading short.
    pub reread: Rc<Notify>,
}

enum Outcome {
    InForce,
    Refused(String),
    Waits { why: String, pod_cidrs: usize },
    Restart(ClusterSettings),
}

impl<C: Cluster> Follower<C> {
    /// Returns the settings to start anew with.
    pub async fn run(mut self) -> StoredSettings {
        if let Some(previous) = self.stored.previous.take() {
            self.readiness.clear();
            if !self.reaches_server().await {
                tracing::error!(
                    "this host has lost the API server under the cluster's new settings, so it undoes them"
                );
                self.stored.undone = Some(std::mem::replace(&mut self.stored.in_force, previous));
                self.save().await;
                return self.stored;
            }
            self.save().await;
        }
        let mut backoff = Backoff::for_api();
        let mut unused_since: Option<(ClusterSettings, Instant)> = None;
        let (started, mut has_read, mut is_asked) = (Instant::now(), false, false);
        loop {
            let pause = match self.pass(&mut unused_since).await {
                Ok(Outcome::Restart(next)) => return self.adopt(next).await,
                Ok(Outcome::Refused(why)) if self.start == Start::Blocked => {
                    self.readiness.raise(Severity::Waiting, format!("waiting for the cluster's settings: {why}"));
                    backoff.delay()
                }
                Ok(outcome) => {
                    let is_first = !std::mem::replace(&mut has_read, true);
                    self.start = Start::Running;
                    backoff.reset();
                    self.report(&outcome);
                    match outcome {
                        // Peers become ready for a step at the same moment, so these are spread by chance.
                        Outcome::Waits { pod_cidrs, .. } => SETTLING + api::spread(pod_cidrs),
                        _ if is_first => INTERVAL.mul_f64(fastrand::f64()),
                        _ => jittered(INTERVAL, 0.1),
                    }
                }
                Err(error) if has_read => {
                    tracing::debug!("cannot read the cluster's settings: {error}");
                    // Only a signalled reading is repeated early, or an outage would bring all agents into phase.
                    if is_asked {
                        self.cluster.pause(&mut backoff, &error).await;
                        continue;
                    }
                    jittered(INTERVAL, 0.1)
                }
                Err(error) => {
                    // An outage that outlasts the undoing of an edit was not that edit's fault.
                    self.stored.undone.take_if(|_| started.elapsed() > BEFORE_TRIAL);
                    self.report_unread(&error);
                    self.cluster.pause(&mut backoff, &error).await;
                    continue;
                }
            };
            is_asked = timeout(pause, self.reread.notified()).await.is_ok();
        }
    }

    /// Any answer will do, even a refusal.
    async fn reaches_server(&self) -> bool {
        let asking = async {
            let mut backoff = Backoff::for_api();
            while let Err(
                error @ (api::Error::Unreachable { .. } | api::Error::Unanswered { .. } | api::Error::Interrupted),
            ) = self.cluster.read(CLUSTER_SETTINGS).await
            {
                self.cluster.pause(&mut backoff, &error).await;
            }
        };
        sleep(BEFORE_TRIAL).await;
        timeout(TRIAL, asking).await.is_ok()
    }

    /// `unused_since` is a step that closes a path, and since when it has been possible.
    async fn pass(&mut self, unused_since: &mut Option<(ClusterSettings, Instant)>) -> Result<Outcome, api::Error> {
        let possible_before = unused_since.take();
        loop {
            let mut next = match self.read().await? {
                Ok(wanted) => wanted,
                Err(why) => return Ok(Outcome::Refused(why)),
            };
            if next == self.stored.in_force && self.start != Start::Blocked {
                return Ok(self.keep(next).await);
            }
            let wanted = match self.config(&next) {
                Ok(wanted) => wanted,
                Err(why) => return Ok(Outcome::Refused(why)),
            };
            let Some(now) = self.host.config(&self.stored.in_force).ok().filter(|_| self.start != Start::Blocked)
            else {
                return Ok(Outcome::Restart(next));
            };
            if now == wanted {
                return Ok(self.keep(next).await);
            }
            let Some(network) = now.network.as_ref().filter(|_| self.start == Start::Running) else {
                return Ok(Outcome::Restart(next));
            };
            let Some(usage) = self.cluster.usage().await else { continue };
            let Step { held, waits_for, closes_a_path } = match next_step(network, wanted.network.as_ref(), &usage) {
                Ok(step) => step,
                Err(refusal) => return Ok(Outcome::Refused(refusal.to_string())),
            };
            next.settings.extend(held.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())));
            if self.stored.undone.as_ref() == Some(&next) {
                let why =
                    "this host lost the API server under them; take the edit back, or restart the agent to try again";
                return Ok(Outcome::Refused(why.to_owned()));
            }
            let waits = |why: String| Ok(Outcome::Waits { why, pod_cidrs: usage.pod_cidrs.len() });
            match self.host.config(&next) {
                Err(why) => return Ok(Outcome::Refused(why)),
                Ok(stepped) if stepped == now => return waits(waits_for.unwrap_or_default()),
                Ok(_) => {}
            }
            let since = possible_before.filter(|(step, _)| *step == next).map_or(Instant::now(), |(_, since)| since);
            if closes_a_path && since.elapsed() < SETTLING {
                *unused_since = Some((next, since));
                return waits("peers get a moment to stop using the path that the edit closes".to_owned());
            }
            self.stored.previous = Some(self.stored.in_force.clone());
            return Ok(Outcome::Restart(next));
        }
    }

    /// The inner error says why what was read cannot be used.
    async fn read(&mut self) -> Result<Result<ClusterSettings, String>, api::Error> {
        let text = self.cluster.read(CLUSTER_SETTINGS).await?;
        self.note_cluster().await;
        let in_force = &self.stored.in_force;
        let is_new_worker = self.start == Start::Blocked && self.host.is_default_worker();
        let settings = match text {
            SettingsText::Found(text) => {
                ClusterSettings::parse(&text).map_err(|why| format!("{CLUSTER_SETTINGS}: {why}"))
            }
            SettingsText::NoKey => Err(format!("{CLUSTER_SETTINGS} has no key config.yaml; put the settings there")),
            SettingsText::NoConfigMap if in_force.settings.is_empty() => Ok(Keys::new()),
            SettingsText::NoConfigMap => Err(format!(
                "{CLUSTER_SETTINGS} was deleted; make it again, with an empty config.yaml to get the defaults"
            )),
            SettingsText::Forbidden if in_force.settings.is_empty() && !is_new_worker => Ok(Keys::new()),
            SettingsText::Forbidden => Err(format!(
                "this host may not read {CLUSTER_SETTINGS}; run `kube-node-agent manifests | kubectl apply -f -`"
            )),
        };
        let kubeadm = match &settings {
            Ok(settings) if self.host.takes_kubeadms_ranges(settings) => match self.cluster.read(KUBEADM_CONFIG).await?
            {
                SettingsText::Found(text) => kubeadm_ranges(&text),
                _ => Ok(in_force.kubeadm.clone()),
            },
            _ => Ok(Keys::new()),
        };
        Ok(settings.and_then(|settings| Ok(ClusterSettings { settings, kubeadm: kubeadm? })))
    }

    /// While a certificate authority is being replaced, a kubeconfig has both the old and the new one.
    async fn note_cluster(&mut self) {
        let (before, now) = (&self.stored.authorities, self.cluster.authorities());
        if now.is_empty() || now == *before {
            return;
        }
        let has_settings = self.stored.in_force != ClusterSettings::default();
        let is_another = has_settings && !before.is_empty() && before.is_disjoint(&now);
        self.stored.authorities = now;
        if is_another {
            tracing::info!("this host has joined another cluster, and drops the settings of the last one");
            (self.stored.in_force, self.start) = (ClusterSettings::default(), Start::Blocked);
        } else if has_settings {
            self.save().await;
        }
    }

    fn config(&self, next: &ClusterSettings) -> Result<Config, String> {
        let wanted = self.host.config(next)?;
        if wanted.awaits_range() {
            return Err(format!("kubeadm-config has no podSubnet; give clusterCIDR in {CLUSTER_SETTINGS}"));
        }
        Ok(wanted)
    }

    /// For settings that change nothing on this host.
    async fn keep(&mut self, in_force: ClusterSettings) -> Outcome {
        self.stored.undone = None;
        if in_force != self.stored.in_force {
            self.stored.in_force = in_force;
            self.save().await;
        }
        Outcome::InForce
    }

    async fn adopt(mut self, next: ClusterSettings) -> StoredSettings {
        let given = next.kubeadm.iter().filter(|(key, _)| !next.settings.contains_key(*key)).chain(&next.settings);
        let given = join(given.map(|(key, value)| format!("{key}: {value}")), "; ");
        tracing::info!("starting anew with the cluster's settings {{{given}}}");
        self.stored.in_force = next;
        self.stored.undone = None;
        self.save().await;
        self.stored
    }

    async fn save(&self) {
        let saved = store::save(self.host.state_dir(), &self.stored).await;
        self.health.track("the stored cluster's settings", Severity::Warning, saved);
    }

    fn report(&self, outcome: &Outcome) {
        let mut warnings = Vec::from_iter(match outcome {
            Outcome::Refused(why) => {
                Some(Warning::new(REFUSED, format!("the cluster's settings are not taken: {why}")))
            }
            Outcome::Waits { why, .. } => Some(Warning::new(PENDING, format!("an edit is taken in steps: {why}"))),
            Outcome::InForce | Outcome::Restart(_) => None,
        });
        let trouble = warnings.first().map_or(Ok(()), |warning| Err(&warning.message));
        self.health.track("the cluster's settings", Severity::Warning, trouble);
        let overridden = self.host.overridden(&self.stored.in_force);
        if !overridden.is_empty() {
            let message = format!("this host's own settings override the cluster's {}", overridden.join(", "));
            warnings.push(Warning::new(DIFFERS, message));
        }
        publish(&self.warnings, Some(warnings));
        self.readiness.clear();
    }

    /// The client has put a failure of the connection on the health board.
    fn report_unread(&self, error: &api::Error) {
        if self.start != Start::Blocked {
            return self.readiness.clear();
        }
        let why = match error {
            api::Error::Credentials(_) => "credentials, such as `kubeadm init` or `kubeadm join` gives the kubelet",
            _ => "the API server, to read the cluster's settings",
        };
        self.readiness.raise(Severity::Waiting, format!("waiting for {why}"));
    }
}
