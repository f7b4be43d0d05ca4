//! One run of the service, with one set of settings.

use std::rc::Rc;
use std::time::Duration;

use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::Signal;
use tokio::sync::{Notify, watch};

use super::process::Signals;
use super::wiring::{self, Requests, Tasks, Wiring};
use super::{http, systemd};
use crate::base::failure::Failure;
use crate::base::runtime_dir::{self, RuntimeFile};
use crate::base::store;
use crate::base::text::join;
use crate::cluster_settings::Start;
use crate::config::{HostSettings, StoredSettings};
use crate::health::{Concern, Health, Severity};
use crate::host::Installed;
use crate::network::forwarding::ForPreflight;
use crate::nftables::Shields;

const ONCE_DEADLINE: Duration = Duration::from_secs(30);
const STOP_DEADLINE: Duration = Duration::from_secs(3);

pub struct Service {
    pub host: Rc<HostSettings>,
    pub once: bool,
    pub start: Start,
    pub signals: Signals,
    pub hang_ups: Signal,
    pub holds_lock: bool,
    pub metrics: Option<Rc<TcpListener>>,
    pub commands: Option<Rc<UnixListener>>,
    pub shields: Rc<Shields>,
    /// The Node of the pod that this runs in, until the pod's token has been seen to be confined.
    pub unchecked_pod: Option<&'static str>,
}

pub enum Ending {
    Anew(StoredSettings),
    Exit(Result<(), Failure>),
}

impl Service {
    pub async fn run(&mut self, stored: StoredSettings) -> Ending {
        let (stop, stopping) = watch::channel(false);
        let mut tasks = Tasks::new();
        let ending =
            self.serve(stored, stopping, &mut tasks).await.unwrap_or_else(|failure| Ending::Exit(Err(failure)));
        stop.send_replace(true);
        // Whoever has something to save holds a receiver until it is saved.
        tokio::time::timeout(STOP_DEADLINE, stop.closed()).await.ok();
        ending
    }

    async fn serve(
        &mut self,
        stored: StoredSettings,
        stopping: watch::Receiver<bool>,
        tasks: &mut Tasks,
    ) -> Result<Ending, Failure> {
        let config = match self.start {
            Start::Blocked => self.host.waiting_config(&stored.in_force),
            Start::New | Start::Running => self.host.config(&stored.in_force),
        };
        let mut config = config.map_err(Failure::Config)?;
        let installed = Installed::hold_off_defaults(&mut config).await.map_err(Failure::Other)?;
        let (config, health) = (Rc::new(config), Rc::new(Health::default()));
        if let Some(listener) = &self.metrics {
            tasks.spawn_local(http::serve(listener.clone(), health.clone()));
        }
        let (wiring, requests) =
            Wiring::new(config.clone(), health.clone(), self.shields.clone(), self.once, stopping)?;
        // This is stored first: other state without it would be taken for that of a release before 0.3.0.
        health.track(
            "the list of installed files",
            Severity::Warning,
            store::save(&config.state_dir, &installed).await,
        );
        if let Some(listener) = &self.commands {
            wiring::spawn(tasks, wiring.snapshot_server().run(listener.clone()));
        }
        let awaits_kubeadm = config.is_default_worker && !self.once && !config.kubeconfig.exists();
        let preflight = awaits_kubeadm.then(ForPreflight::switch_on);
        let _preflight = preflight.and_then(|set| health.track("forwarding for kubeadm", Severity::Warning, set));

        let reread = Rc::new(Notify::new());
        let follower = wiring.follower(self.host.clone(), stored, self.start, reread.clone());
        let attaches_pods = config.network.as_ref().is_some_and(|network| network.cni_conf_dir.is_some());
        let work = async {
            if let Some(node) = self.unchecked_pod {
                wiring.await_confinement(node).await;
                self.unchecked_pod = None;
            }
            if self.start == Start::Blocked {
                return Ok(Ending::Anew(follower.run().await));
            }
            let mut plugin_calls = None;
            if self.holds_lock && attaches_pods && !self.once {
                let listener = runtime_dir::listen(RuntimeFile::PluginSocket);
                let listener = listener.map_err(|why| format!("{why}; no pod with a hostPort can start"));
                plugin_calls = health.track("the CNI plugin's socket", Severity::Unmet, listener);
            }
            tokio::select! {
                settings = follower.run() => Ok(Ending::Anew(settings)),
                failure = run_tasks(&wiring, Requests { plugin_calls, ..requests }, tasks) => Err(failure),
            }
        };
        // To systemd an exit on SIGHUP is a clean one, after which it starts nothing.
        let hang_ups = async {
            while self.hang_ups.recv().await.is_some() {
                tracing::info!("SIGHUP: reading the cluster's settings now; this host's own are read at a restart");
                reread.notify_one();
            }
        };
        let stopped = if self.once { Err(Failure::Other("stopped before converging".to_owned())) } else { Ok(()) };
        tokio::select! {
            // systemd is told that the settings are good before anything else is tried.
            biased;
            _ = futures_util::future::join(systemd::report(&health), hang_ups) => Ok(Ending::Exit(Ok(()))),
            ending = work => ending,
            outcome = convergence(&health), if self.once => Ok(Ending::Exit(outcome)),
            () = self.signals.stop() => Ok(Ending::Exit(stopped)),
        }
    }
}

async fn run_tasks(wiring: &Wiring, requests: Requests, tasks: &mut Tasks) -> Failure {
    wiring.start(tasks);
    let name = tokio::select! {
        name = wiring.node_name() => name,
        failure = first_failure(tasks) => Err(failure),
    };
    match name.and_then(|name| wiring.finish(name, requests, tasks)) {
        Ok(()) => first_failure(tasks).await,
        Err(failure) => failure,
    }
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
