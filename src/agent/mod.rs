//! The service: wires the tasks together on one thread, and decides when the process ends.

mod http;
pub mod lock;
pub mod metadata;
mod resolver;
mod systemd;
mod wiring;

use std::rc::Rc;
use std::time::Duration;

use lock::Lock;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use wiring::{Requests, Tasks, Wiring};

use crate::base::failure::Failure;
use crate::base::runtime_dir::{self, RuntimeFile};
use crate::base::store;
use crate::base::text::join;
use crate::config::Config;
use crate::health::{Concern, Health, Severity};
use crate::host::Installed;
use crate::machine::has_net_admin;

const ONCE_DEADLINE: Duration = Duration::from_secs(30);
const STOP_DEADLINE: Duration = Duration::from_secs(3);

/// Runs until a signal, or with `once` until there is nothing left to do. Stopping changes nothing on the host.
pub async fn run(mut config: Config, once: bool) -> Result<(), Failure> {
    let listen = |kind| signal(kind).map_err(|error| Failure::Other(format!("cannot listen for signals: {error}")));
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut hang_ups = listen(SignalKind::hangup())?;
    let lock = match lock::take("stop that one first, or do without this one").await {
        // An agent with no cluster range and no privilege changes nothing on this host.
        Err(_) if config.network.is_none() && !has_net_admin() => None,
        taken => Some(taken?),
    };
    let health = Rc::new(Health::default());
    let installed = Installed::hold_off_defaults(&mut config).await.map_err(Failure::Other)?;
    let config = Rc::new(config);
    let (stop, stopping) = watch::channel(false);
    let mut tasks = Tasks::new();
    if !once && let Some(address) = config.metrics_address {
        let serving = http::serve(http::bind(address).await.map_err(Failure::Other)?, health.clone());
        tasks.spawn_local(serving);
    }
    let (wiring, requests) = Wiring::new(config.clone(), health.clone(), once, stopping)?;
    // This is stored first: other state without it would be taken for that of a release before 0.3.0.
    health.track("the list of installed files", Severity::Warning, store::save(&config.state_dir, &installed).await);
    wiring.start(&mut tasks);
    let mut plugin_calls = None;
    if lock.as_ref().is_some_and(Lock::is_held) {
        if !once && config.network.as_ref().is_some_and(|network| network.cni_conf_dir.is_some()) {
            let listener = runtime_dir::listen(RuntimeFile::PluginSocket);
            let listener = listener.map_err(|why| format!("{why}; no pod with a hostPort can start"));
            plugin_calls = health.track("the CNI plugin's socket", Severity::Unmet, listener);
        }
        // Before systemd hears that the service has started, since `join` then asks it at once.
        match runtime_dir::listen(RuntimeFile::Socket) {
            Ok(listener) => wiring::spawn(&mut tasks, wiring.snapshot_server().run(listener)),
            Err(why) => tracing::warn!("{why}; `doctor` will not find the service"),
        }
    }
    let work = async {
        let name = tokio::select! {
            name = wiring.node_name() => name?,
            failure = first_failure(&mut tasks) => return Err(failure),
        };
        wiring.finish(name, Requests { plugin_calls, ..requests }, &mut tasks)?;
        Err(first_failure(&mut tasks).await)
    };
    // To systemd an exit on SIGHUP is a clean one, after which it starts nothing.
    let ignore_hang_ups = async {
        while hang_ups.recv().await.is_some() {
            tracing::info!("SIGHUP changes nothing: credentials are read as they change, and settings at a restart");
        }
    };
    let stopped = if once { Err(Failure::Other("stopped before converging".to_owned())) } else { Ok(()) };
    let outcome = tokio::select! {
        // systemd is told that the settings are good before anything else is tried.
        biased;
        _ = futures_util::future::join(systemd::report(&health), ignore_hang_ups) => Ok(()),
        outcome = work => outcome,
        outcome = convergence(&health), if once => outcome,
        _ = terminate.recv() => stopped,
        _ = interrupt.recv() => stopped,
    };
    systemd::stopping();
    drop(wiring);
    stop.send_replace(true);
    // Whoever has something to save holds a receiver until it is saved.
    tokio::time::timeout(STOP_DEADLINE, stop.closed()).await.ok();
    outcome
}

async fn first_failure(tasks: &mut Tasks) -> Failure {
    loop {
        match tasks.join_next().await {
            Some(Ok(Ok(()))) => {}
            Some(Ok(Err(failure))) => return failure,
            Some(Err(error)) => return Failure::Other(error.to_string()),
            None => return Failure::Other("no task is left".to_owned()),
        }
    }
}

/// Ends at the first fault, or when nothing is under way.
async fn convergence(health: &Health) -> Result<(), Failure> {
    let mut concerns = health.subscribe();
    let under_way = |concern: &Concern| matches!(concern.severity, Severity::Waiting | Severity::Starting);
    let decided =
        concerns.wait_for(|all| all.values().any(|it| it.severity == Severity::Fault) || !all.values().any(under_way));
    tokio::time::timeout(ONCE_DEADLINE, decided).await.map(drop).ok();
    let mut left = health.concerns();
    left.retain(|concern| concern.severity != Severity::Warning);
    if left.iter().any(|concern| concern.severity != Severity::Starting) {
        left.retain(|concern| concern.severity != Severity::Starting);
    }
    if left.is_empty() {
        return Ok(());
    }
    Err(Failure::Other(format!("not converged: {}", join(left.iter().map(|concern| &concern.message), "; "))))
}
