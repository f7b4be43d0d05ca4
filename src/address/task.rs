//! Keeps the selection current as the host, the cloud's metadata and the kubelet's `--node-ip` change.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::kernel::{Kernel, Linux};
use super::stored::StoredChoice;
use super::tracker::{Published, SUBJECT, State, Tracker};
use crate::base::retry::RateLimiter;
use crate::base::store;
use crate::cloud::Instance;
use crate::config::Config;
use crate::health::{Health, Severity};
use crate::netlink;

const STORED: &str = "the stored address";
/// Lets the steps of one change, such as an address and then its routes, all land.
const DEBOUNCE: Duration = Duration::from_millis(30);
const RESYNC: Duration = Duration::from_secs(300);
const RETRY_READ: Duration = Duration::from_secs(2);
const RETRY_SAVE: Duration = Duration::from_secs(30);
/// After a burst of readings, there is one per interval.
const READ_BURST: u32 = 20;
const READ_INTERVAL: Duration = Duration::from_millis(500);

pub struct Inputs {
    /// Absent until the first attempt to learn it has ended.
    pub server: watch::Receiver<Option<Vec<IpAddr>>>,
    /// Whether the server has a name whose addresses have yet to be learnt.
    pub awaits_server: watch::Receiver<bool>,
    pub instance: watch::Receiver<Option<Instance>>,
    pub provided: watch::Receiver<Option<String>>,
}

/// Calls `on_new_source` when connections to the API server must be made anew.
pub async fn run(
    config: Rc<Config>,
    health: Rc<Health>,
    inputs: Inputs,
    output: watch::Sender<Published>,
    on_new_source: impl Fn(),
) -> Result<(), netlink::Error> {
    follow(Linux::open()?, config, health, inputs, output, on_new_source).await
}

async fn follow(
    mut kernel: impl Kernel,
    config: Rc<Config>,
    health: Rc<Health>,
    mut inputs: Inputs,
    output: watch::Sender<Published>,
    on_new_source: impl Fn(),
) -> Result<(), netlink::Error> {
    let mut on_disk: StoredChoice = store::load(&config.state_dir).await.unwrap_or_default();
    let mut tracker = Tracker::new(config.clone(), health.clone(), output, on_disk.clone());
    let mut limiter = RateLimiter::new(READ_INTERVAL, READ_BURST);
    inputs.server.wait_for(Option::is_some).await.ok();
    loop {
        // Once the stored choice can be read, it replaces the one that was made without it.
        if store::is_unread::<StoredChoice>(&config.state_dir)
            && let Ok(Some(stored)) = store::try_load(&config.state_dir).await
        {
            on_disk = stored;
            tracker.choice = on_disk.clone();
            health.clear(STORED);
        }
        let server = inputs.server.borrow_and_update().clone().unwrap_or_default();
        tracker.awaits_server = *inputs.awaits_server.borrow_and_update();
        kernel.resubscribe(&server)?;
        let mut next_read = match health.supervised(SUBJECT, kernel.read_host(&server, &tracker.choice)).await {
            Ok(host) => {
                health.clear("netlink");
                if tracker.has_new_source(&host) {
                    on_new_source();
                }
                let instance = inputs.instance.borrow_and_update().clone();
                let provided = inputs.provided.borrow_and_update().clone();
                match tracker.update(host, instance.as_ref(), provided, Instant::now()) {
                    State::HeldDown { until } => until,
                    State::Searching | State::Settled => Instant::now() + RESYNC,
                }
            }
            Err(error) => {
                health.raise("netlink", Severity::Warning, format!("cannot read this host's addresses: {error}"));
                Instant::now() + RETRY_READ
            }
        };
        if tracker.choice != on_disk {
            let saved = store::save(&config.state_dir, &tracker.choice).await;
            match health.track(STORED, Severity::Warning, saved) {
                Some(()) => on_disk = tracker.choice.clone(),
                None => next_read = next_read.min(Instant::now() + RETRY_SAVE),
            }
        }
        tokio::select! {
            () = kernel.wait_for(|event| tracker.matters(event)) => sleep(DEBOUNCE).await,
            Ok(()) = inputs.server.changed() => {}
            Ok(()) = inputs.awaits_server.changed() => {}
            Ok(()) = inputs.instance.changed() => {}
            Ok(()) = inputs.provided.changed() => {}
            () = sleep_until(next_read) => {}
        }
        limiter.wait().await;
    }
}

#[cfg(test)]
mod tests;
