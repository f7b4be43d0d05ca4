//! One controller leads, by a Lease. Times are this process's own, so clocks need not agree.
//!
//! A Lease cannot stop a write that a paused leader has already begun. `allocator/ledger.rs` makes those harmless.

use std::cell::RefCell;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::cluster::{Cluster, Error, Versioned};
use crate::health::{Health, Severity};

const SUBJECT: &str = "the controller's Lease";
/// A Lease that has been seen unchanged for this long is free.
const DURATION: Duration = Duration::from_secs(15);
/// A leader stops this long after it sent its last renewal that succeeded. Restoring etcd takes longer, so no leader's
/// memory outlasts a restore.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(3);

pub struct Election<'a, C> {
    cluster: &'a C,
    health: &'a Health,
    identity: String,
    /// The Lease's version while we hold it.
    held: RefCell<Option<String>>,
}

impl<'a, C: Cluster> Election<'a, C> {
    pub fn new(cluster: &'a C, health: &'a Health, host: &str) -> Election<'a, C> {
        health.raise(SUBJECT, Severity::Starting, format!("reading {SUBJECT}"));
        health.metrics.controller.leads.set(Some(false));
        Election { cluster, health, identity: format!("{host}_{:08x}", fastrand::u32(..)), held: RefCell::default() }
    }

    /// Runs `work` whenever this controller leads, and drops it as soon as it may not. It never returns.
    pub async fn lead(&self, work: impl AsyncFn()) {
        loop {
            let renewed = self.campaign().await;
            tracing::info!("leading, as {}", self.identity);
            self.health.metrics.controller.leads.set(Some(true));
            tokio::select! {
                // A process that wakes from a pause must see its deadline before it goes on with its work.
                biased;
                () = self.hold(renewed) => {}
                () = work() => {}
            }
            self.held.take();
            self.health.metrics.controller.leads.set(Some(false));
            tracing::warn!("no longer leading: {SUBJECT} could not be renewed in time");
        }
    }

    /// Spares the next leader its wait.
    pub async fn resign(&self) {
        let Some(mut version) = self.held.take() else { return };
        // A renewal that was under way may have landed since.
        while self.cluster.write_lease(&version, "", DURATION.as_secs()).await.is_err_and(|it| it.is_stale_write()) {
            match self.cluster.read_lease().await {
                Ok(lease) if lease.contents == self.identity => version = lease.version,
                _ => return,
            }
        }
    }

    /// Returns when the write that took the Lease was sent.
    async fn campaign(&self) -> Instant {
        let mut seen: Option<(String, Instant)> = None;
        loop {
            match self.try_to_take(&mut seen).await {
                Ok(taken) => {
                    self.health.clear(SUBJECT);
                    if let Some(sent) = taken {
                        return sent;
                    }
                }
                Err(error) if error.is_stale_write() => {}
                Err(error) => {
                    // An outage may have kept the holder from renewing too.
                    seen = None;
                    self.health.raise(SUBJECT, Severity::Fault, format!("cannot take {SUBJECT}: {error}"));
                }
            }
            sleep(INTERVAL).await;
        }
    }

    /// `seen` is the Lease's version, and since when it has been that.
    async fn try_to_take(&self, seen: &mut Option<(String, Instant)>) -> Result<Option<Instant>, Error> {
        let Versioned { contents: holder, version } = self.cluster.read_lease().await?;
        seen.take_if(|(known, _)| *known != version);
        let (_, since) = seen.get_or_insert_with(|| (version.clone(), Instant::now()));
        if holder.is_empty() || holder == self.identity || since.elapsed() >= DURATION {
            return self.renew(&version).await.map(Some);
        }
        Ok(None)
    }

    async fn renew(&self, version: &str) -> Result<Instant, Error> {
        let sent = Instant::now();
        self.held.replace(Some(self.cluster.write_lease(version, &self.identity, DURATION.as_secs()).await?));
        Ok(sent)
    }

    async fn hold(&self, mut renewed: Instant) {
        loop {
            let version = self.held.borrow().clone().unwrap_or_default();
            let renewal = async {
                sleep(INTERVAL).await;
                self.renew(&version).await
            };
            tokio::select! {
                biased;
                () = sleep_until(renewed + RENEW_DEADLINE) => return,
                outcome = renewal => match outcome {
                    Ok(sent) => renewed = sent,
                    Err(error) if error.is_stale_write() => return,
                    Err(error) => tracing::debug!("cannot renew {SUBJECT}: {error}"),
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::*;
    use crate::base::testing::{pass, with_paused_time};
    use crate::controller::fake::FakeCluster;

    /// Counts the seconds of its work.
    async fn worker(election: &Election<'_, FakeCluster>, seconds: &Cell<u32>) {
        let count = async || {
            loop {
                pass(Duration::from_secs(1)).await;
                seconds.set(seconds.get() + 1);
            }
        };
        election.lead(count).await;
    }

    #[test]
    fn one_leads_and_another_follows_it_soon_after_a_resignation_and_later_after_a_crash() {
        for (resigns, least, most) in [(true, 0, 4), (false, 12, 22)] {
            with_paused_time(async {
                let (cluster, health) = (FakeCluster::default(), Rc::new(Health::default()));
                let [first, second] = ["a", "b"].map(|host| Election::new(&cluster, &health, host));
                let (first_seconds, second_seconds) = (Cell::new(0), Cell::new(0));
                let script = async {
                    tokio::time::timeout(Duration::from_secs(100), worker(&first, &first_seconds)).await.ok();
                    assert!(first_seconds.get() >= 99 && second_seconds.get() == 0);
                    if resigns {
                        first.resign().await;
                    }
                    pass(Duration::from_secs(100)).await;
                };
                let follower = async {
                    pass(Duration::from_secs(1)).await;
                    worker(&second, &second_seconds).await;
                };
                tokio::select! { () = script => {}, () = follower => {} }
                assert!((least..=most).contains(&(100 - second_seconds.get())), "{}", second_seconds.get());
            })
        }
    }

    #[test]
    fn a_resignation_outlasts_a_renewal_under_way_and_spares_anothers_lease() {
        for is_taken in [false, true] {
            with_paused_time(async {
                let (cluster, health) = (FakeCluster::default(), Health::default());
                let election = Election::new(&cluster, &health, "a");
                election.campaign().await;
                let holder = if is_taken { "b" } else { &election.identity };
                cluster.write_lease(&cluster.read_lease().await.unwrap().version, holder, 0).await.unwrap();
                election.resign().await;
                assert_eq!(cluster.read_lease().await.unwrap().contents, if is_taken { "b" } else { "" });
            })
        }
    }

    #[test]
    fn a_leader_that_cannot_renew_stops_before_its_lease_is_free() {
        with_paused_time(async {
            let (cluster, health, seconds) = (FakeCluster::default(), Health::default(), Cell::new(0));
            let election = Election::new(&cluster, &health, "a");
            let script = async {
                pass(Duration::from_secs(5)).await;
                cluster.state().is_down = true;
                pass(Duration::from_secs(100)).await;
                assert!(seconds.get() <= 15 && !health.obstacles().is_empty());
                cluster.state().is_down = false;
                pass(Duration::from_secs(10)).await;
                assert!(seconds.get() > 15 && health.obstacles().is_empty());
            };
            tokio::select! { () = script => {}, () = worker(&election, &seconds) => {} }
        })
    }
}
