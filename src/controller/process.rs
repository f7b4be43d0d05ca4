//! The controller's process: its signals, its listener, and the tasks that run while it leads.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join};
use tokio::time::{sleep, timeout};

use super::aws::Aws;
use super::election::Election;
use super::{allocator, cloud};
use crate::agent::{Signals, http, systemd};
use crate::api::Api;
use crate::base::failure::Failure;
use crate::base::retry::Backoff;
use crate::config::{CloudControl, ControllerConfig};
use crate::health::{Health, ScopedConcern, Severity};

const RESIGN_DEADLINE: Duration = Duration::from_secs(3);

/// Runs until a signal. Stopping changes nothing in the cluster or the cloud.
pub async fn run(config: ControllerConfig) -> Result<(), Failure> {
    let mut signals = Signals::listen()?;
    let health = Rc::new(Health::default());
    let api = Api::new(&config.kubeconfig().map_err(Failure::Config)?, health.clone());
    let host = nix::unistd::gethostname().unwrap_or_default();
    let election = Election::new(&api, &health, &host.to_string_lossy());
    if let Some(address) = config.metrics_address {
        let listener = http::bind(address).await.map_err(Failure::Other)?;
        tokio::task::spawn_local(http::serve(Rc::new(listener), health.clone()));
    }
    let work = async || {
        let cloud = config.cloud.as_ref().map(async |settings| {
            cloud::run(&api, &connect(settings, &health).await, settings, &health).await;
        });
        join(allocator::run(&api, &health), OptionFuture::from(cloud)).await;
    };
    tokio::select! {
        _ = join(systemd::report(&health), election.lead(work)) => {}
        () = signals.stop() => {}
    }
    systemd::stopping();
    timeout(RESIGN_DEADLINE, election.resign()).await.ok();
    Ok(())
}

/// Pod CIDRs need no cloud, so one that is out of reach does not end the process.
async fn connect(settings: &CloudControl, health: &Health) -> Aws {
    let concern = ScopedConcern { health, subject: "the way to the cloud" };
    let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));
    loop {
        if let Some(cloud) = health.track(concern.subject, Severity::Fault, Aws::connect(settings).await) {
            return cloud;
        }
        sleep(backoff.delay()).await;
    }
}
