//! Asks the cloud on its own schedule, and keeps the last good answer through any failure.

use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::address::local_addresses;
use crate::base::retry::{Backoff, RateLimiter, jittered};
use crate::base::store::{self, Stored};
use crate::base::{ip, publish};
use crate::cloud::{self, Instance, Notice, Source};
use crate::config::Config;
use crate::health::{Health, Severity};
use crate::netlink::{Event, Interest, Monitor, Object};

const SUBJECT: &str = "cloud metadata";
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Good only for the boot and the settings that it was read under: a disk image may be cloned to another machine.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct LastAnswer {
    #[serde(rename = "bootID")]
    boot_id: String,
    settings: String,
    instance: Instance,
}

impl Stored for LastAnswer {
    const FILE: &'static str = "instance.json";
    const VERSION: u32 = 1;
}

fn retry_delay(backoff: &mut Backoff, error: &cloud::Error) -> Duration {
    backoff.delay().max(error.retry_after().unwrap_or_default().min(LONGEST_RETRY_AFTER))
}

fn backoff() -> Backoff {
    Backoff::new(Duration::from_secs(1), Duration::from_secs(16))
}

pub async fn refresh(
    source: Rc<Source>,
    config: Rc<Config>,
    health: Rc<Health>,
    boot_id: String,
    output: watch::Sender<Option<Instance>>,
) {
    let settings = format!("{:?}", config.cloud);
    let stored = store::load::<LastAnswer>(&config.state_dir);
    let stored = stored.filter(|last| last.boot_id == boot_id && !boot_id.is_empty() && last.settings == settings);
    let mut last = stored.map(|last| last.instance);
    let mut monitor = Monitor::open(&Interest::default()).ok();
    let (mut backoff, mut limiter) = (backoff(), RateLimiter::new(Duration::from_secs(10), 20));
    health.raise(SUBJECT, Severity::Starting, "reading cloud metadata");
    loop {
        let local = local_addresses().await.unwrap_or_default();
        match source.instance(&local, last.as_ref()).await {
            Ok(instance) => {
                backoff.reset();
                health.metrics.last_metadata.set(Some(Instant::now()));
                health.clear(SUBJECT);
                last = Some(instance.clone());
                publish(&output, last.clone());
                let answer = LastAnswer { boot_id: boot_id.clone(), settings: settings.clone(), instance };
                health.track("the stored metadata", Severity::Warning, store::save(&config.state_dir, &answer).await);
                tokio::select! {
                    () = sleep(jittered(source.refresh_interval(), 0.1)) => {}
                    () = address_change(monitor.as_mut()) => limiter.wait().await,
                }
            }
            Err(error) => {
                match &last {
                    Some(_) => {
                        health.raise(SUBJECT, Severity::Warning, format!("{error}; keeping the last good answer"))
                    }
                    None => health.raise(SUBJECT, Severity::Fault, &error),
                }
                publish(&output, last.clone());
                sleep(retry_delay(&mut backoff, &error)).await;
            }
        }
    }
}

/// A new address on the host often means that the cloud's list has changed too.
async fn address_change(monitor: Option<&mut Monitor>) {
    let Some(monitor) = monitor else { return std::future::pending().await };
    let routable = |event| matches!(event, Event::Changed(_, Object::Address(address)) if ip::unfit_for_node(address.ip()).is_none());
    monitor.wait_for(routable).await;
}

pub async fn poll_notices(source: Rc<Source>, health: Rc<Health>, output: watch::Sender<Option<Vec<Notice>>>) {
    let mut backoff = backoff();
    loop {
        let outcome = source.notices().await;
        let wait = outcome.as_ref().map_or_else(|error| retry_delay(&mut backoff, error), |_| source.notice_interval());
        if let Some(notices) = health.track("interruption notices", Severity::Unmet, outcome) {
            backoff.reset();
            publish(&output, Some(notices));
        }
        sleep(wait).await;
    }
}
