//! What lasts for as long as the process does: its signals, its lock, its shields, and its listeners for metrics and
//! commands. The service itself starts anew with each change of the cluster's settings, and this host's own are not read
//! again for that.

use std::rc::Rc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::LocalSet;

use super::lock::{self, Lock};
use super::service::{Ending, Service};
use super::{http, systemd};
use crate::base::failure::Failure;
use crate::base::runtime_dir::{self, RuntimeFile};
use crate::base::store::{self, Stored};
use crate::base::{disk, pod};
use crate::cluster_settings::Start;
use crate::config::{self, Config, HostSettings, StoredSettings};
use crate::machine::has_net_admin;
use crate::nftables::Shields;
use crate::peers::StoredPeers;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|error| Failure::Other(format!("cannot listen for signals: {error}")))
}

impl Signals {
    pub fn listen() -> Result<Signals, Failure> {
        Ok(Signals { terminate: listen(SignalKind::terminate())?, interrupt: listen(SignalKind::interrupt())? })
    }

    pub async fn stop(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Runs until a signal, or with `once` until there is nothing left to do. Stopping changes nothing on the host.
pub async fn run(host: HostSettings, once: bool) -> Result<(), Failure> {
    let (mut signals, hang_ups) = (Signals::listen()?, listen(SignalKind::hangup())?);
    let (mut stored, config, mut start) = load(&host).await?;
    check_mode(&config)?;
    let lock = tokio::select! {
        lock = take_lock(&config) => lock?,
        () = signals.stop() => return Ok(()),
    };
    if pod::is_in_pod() {
        // The service that it has waited for may have stored others.
        (stored, _, start) = load(&host).await?;
    }
    let metrics = match config.metrics_address.filter(|_| !once) {
        Some(address) => Some(Rc::new(http::bind(address).await.map_err(Failure::Other)?)),
        None => None,
    };
    // Before systemd hears that the service has started, since `join` then asks it at once.
    let listen = |_| runtime_dir::listen(RuntimeFile::Socket).map(Rc::new);
    let commands = lock.as_ref().filter(|lock| lock.is_held()).map(listen).transpose();
    let commands = commands.inspect_err(|why| tracing::warn!("{why}; `doctor` will not find the service"));
    let mut service = Service {
        host: Rc::new(host),
        once,
        start,
        signals,
        hang_ups,
        holds_lock: lock.as_ref().is_some_and(Lock::is_held),
        metrics,
        commands: commands.ok().flatten(),
        shields: Rc::new(Shields::open()),
        unchecked_pod: pod::node_name(),
    };
    loop {
        // Dropping the set ends every task that the service has started.
        match LocalSet::new().run_until(service.run(stored)).await {
            Ending::Anew(settings) => (stored, service.start) = (settings, Start::Running),
            Ending::Exit(outcome) => {
                systemd::stopping();
                return outcome;
            }
        }
    }
}

/// Settings that were stored and are lost may have required encryption, so the service then waits for the cluster's.
async fn load(host: &HostSettings) -> Result<(StoredSettings, Config, Start), Failure> {
    let found = store::try_load::<StoredSettings>(host.state_dir()).await;
    let peers = host.state_dir().join(StoredPeers::FILE);
    let has_routed = found.is_err() || disk::run(&peers.clone(), move || peers.exists()).await.unwrap_or(true);
    let stored = found.as_ref().ok().cloned().flatten().unwrap_or_default();
    let config = if found.is_ok() { host.config(&stored.in_force) } else { host.waiting_config(&stored.in_force) };
    let config = config.map_err(Failure::Config)?;
    let start = match found {
        Err(why) => {
            tracing::debug!("{} {why}", host.state_dir().join(StoredSettings::FILE).display());
            Start::Blocked
        }
        _ if config.awaits_range() => Start::Blocked,
        Ok(None) if !has_routed && config.is_default_worker => Start::Blocked,
        Ok(None) if !has_routed => Start::New,
        Ok(_) => Start::Running,
    };
    Ok((stored, config, start))
}

fn check_mode(config: &Config) -> Result<(), Failure> {
    if config.mode.is_none() {
        return Err(Failure::Config(config::MODE_REQUIRED.to_owned()));
    }
    if config.is_default_worker && config.bootstrap_kubeconfig.is_some() {
        let why = "--bootstrap-kubeconfig (bootstrapKubeconfig) needs --mode (mode): with none, the agent takes the \
                   kubelet's credentials";
        return Err(Failure::Config(why.to_owned()));
    }
    Ok(())
}

/// A pod waits for the package's agent to stop. If it ended instead, the kubelet would start it again ever more seldom.
async fn take_lock(config: &Config) -> Result<Option<Lock>, Failure> {
    let mut has_said = false;
    loop {
        match lock::take("stop that one first, or do without this one").await {
            // An agent with no cluster range and no privilege changes nothing on this host.
            Err(_) if config.network.is_none() && !has_net_admin() => return Ok(None),
            Err(held) if pod::is_in_pod() => {
                if !std::mem::replace(&mut has_said, true) {
                    tracing::warn!("the pod waits: {held}");
                }
            }
            taken => return taken.map(Some),
        }
    }
}
