//! `join` with words: checks the host, verifies the cluster, and only then writes. A failure after that undoes the join.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};

use super::leave::{LeaveReport, retire};
use super::plan::Plan;
use super::pod_network::remove_file;
use super::progress::{self, WaitError};
use super::{Print, config_file, unit};
use crate::address::StoredChoice;
use crate::agent::lock;
use crate::api::{CLUSTER_SETTINGS, JoinConfig};
use crate::base::failure::Failure;
use crate::base::store::{self, Stored};
use crate::config::{ClusterSettings, Config, DEFAULT_FILE, Keys, StoredSettings};
use crate::doctor;
use crate::machine::has_net_admin;

pub struct Request {
    /// An absolute path.
    pub config_file: PathBuf,
    pub flags: Keys,
    pub starts_service: bool,
    /// How long to wait for the cluster, and then again for the service.
    pub time_limit: Duration,
}

pub async fn join(join_config: JoinConfig, request: Request, print: Print<'_>) -> Result<(), Failure> {
    let Request { config_file, flags, starts_service, time_limit } = request;
    let before = config_file::read(&config_file).await.map_err(Failure::Config)?;
    let kubelet = sign_of_a_kubelet().await?;
    let plan = Plan::new(&config_file, before.as_deref().unwrap_or_default(), flags, kubelet.as_deref());
    let plan = plan.map_err(Failure::Config)?;
    if starts_service {
        check_service_can_start(&config_file).await?;
        lock::take("stop that one first").await?;
    }

    let discovered =
        join_config.discover(time_limit, print).await.map_err(|failure| Failure::Other(failure.to_string()))?;
    print("the cluster's signature and certificate authority are right, and it accepts the token");
    let shared = ClusterSettings::parse(&discovered.settings.unwrap_or_default());
    let shared = shared.map_err(|why| Failure::Config(format!("{CLUSTER_SETTINGS}: {why}")))?;
    let cluster = ClusterSettings { settings: shared, kubeadm: Keys::new() };
    let (text, config) = plan.complete(discovered.ranges, &cluster).map_err(Failure::Config)?;
    if config.network.is_none() {
        tracing::warn!(
            "this host will get no routes and no pod network unless you set --cluster-cidr: kubeadm-config has no pod \
             range, this token may not read it, or clusterCIDR is empty in the config file"
        );
    }
    let attempt = Attempt::new(&config, &config_file, before)?;

    let interruption = interruption()?;
    if let Err(why) = attempt.write(discovered.bootstrap_kubeconfig, &text, cluster).await {
        return Err(attempt.fail(format!("{why}, or run join as root"), LeaveReport::default(), print).await);
    }
    print(&format!("wrote {} and {}", config_file.display(), attempt.token_file.display()));
    if !starts_service {
        print(
            "to go on, run `systemctl enable --now kube-node-agent`, and delete the second file once the Node is Ready",
        );
        return Ok(());
    }
    let was_enabled = unit::is_enabled(unit::NAME).await == Ok(true);
    let outcome = tokio::select! {
        outcome = start(&config, time_limit, print) => outcome,
        () = interruption => Err("interrupted".to_owned()),
    };
    match outcome {
        Ok(line) => {
            // The token would let anyone who finds it join under any name.
            if let Some(Err(why)) = remove_file(attempt.token_file) {
                tracing::warn!("{why}");
            }
            print(&line);
            Ok(())
        }
        Err(why) => {
            let mut report = LeaveReport::default();
            retire(&config, &mut report).await;
            if was_enabled {
                report.lines.extend(unit::enable().await.err().map(Err));
            }
            Err(attempt.fail(why, report, print).await)
        }
    }
}

async fn sign_of_a_kubelet() -> Result<Option<String>, Failure> {
    Ok(if doctor::running_kubelet().is_ok_and(|pid| pid.is_some()) {
        Some("a kubelet runs on this host".to_owned())
    } else if let Some(file) = doctor::KUBEADM_FILES.iter().find(|file| Path::new(file).exists()) {
        Some(format!("this host has a kubelet's {file}"))
    } else {
        let is_enabled = unit::is_enabled("kubelet.service").await.map_err(Failure::Other)?;
        is_enabled.then(|| "kubelet.service is enabled on this host".to_owned())
    })
}

pub(super) async fn check_service_can_start(config_file: &Path) -> Result<(), Failure> {
    if !unit::is_installed().await.map_err(Failure::Other)? {
        let why = "systemd has no kube-node-agent.service here; install the package, or add --no-start and start \
                   `kube-node-agent run` yourself";
        return Err(Failure::Other(why.to_owned()));
    }
    if !has_net_admin() {
        return Err(Failure::Other("starting the service needs root; run join with sudo".to_owned()));
    }
    if config_file != DEFAULT_FILE && !unit::is_started_with(config_file).await.map_err(Failure::Other)? {
        return Err(Failure::Config(format!(
            "the service reads {DEFAULT_FILE}; leave --config out, or add --no-start"
        )));
    }
    Ok(())
}

/// From this call on, these signals no longer end the process.
fn interruption() -> Result<impl Future<Output = ()>, Failure> {
    let listen = |kind| signal(kind).map_err(|error| Failure::Other(format!("cannot listen for signals: {error}")));
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hang_up = listen(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hang_up.recv() => {}
        }
    })
}

async fn start(config: &Config, time_limit: Duration, print: Print<'_>) -> Result<String, String> {
    let started = Timestamp::now();
    if let Err(why) = unit::enable_and_start().await {
        return Err(unit::last_error(started).await.unwrap_or(why));
    }
    print("enabled and started kube-node-agent.service");
    await_service(config, started, time_limit, print).await
}

/// Returns the closing line.
pub(super) async fn await_service(
    config: &Config,
    started: Timestamp,
    time_limit: Duration,
    print: Print<'_>,
) -> Result<String, String> {
    match progress::follow(async || progress::poll_host(config).await, time_limit, print).await {
        Ok(line) => Ok(line),
        Err(WaitError::ServiceEnded) => {
            let unexplained = || "the service has ended; `journalctl -u kube-node-agent` says why".to_owned();
            Err(unit::last_error(started).await.unwrap_or_else(unexplained))
        }
        Err(WaitError::TimedOut { obstacles }) => {
            Err(format!("not ready in {} s (--timeout): {}", time_limit.as_secs(), obstacles.join("; ")))
        }
    }
}

/// The files of a join, and how things were before it.
struct Attempt<'a> {
    config_file: &'a Path,
    token_file: &'a Path,
    state_dir: &'a Path,
    before: Option<String>,
    /// Each comes before its parent.
    new_directories: Vec<&'a Path>,
}

impl<'a> Attempt<'a> {
    fn new(config: &'a Config, config_file: &'a Path, before: Option<String>) -> Result<Attempt<'a>, Failure> {
        let token_file = config.bootstrap_kubeconfig.as_deref().filter(|file| *file != config_file);
        let token_file =
            token_file.ok_or_else(|| Failure::Config("--bootstrap-kubeconfig must differ from --config".to_owned()))?;
        if let Some(file) = [token_file, &config.kubeconfig].iter().find(|file| file.symlink_metadata().is_ok()) {
            return Err(Failure::Config(format!(
                "{} exists, and join overwrites no credentials; run `kube-node-agent leave` first, or remove it",
                file.display()
            )));
        }
        // Undoing a failed join would also remove what an earlier agent made on this host.
        if config.state_dir.join(StoredChoice::FILE).exists() {
            let state_dir = config.state_dir.display();
            let why = format!("an agent has run on this host, as {state_dir} shows; run `kube-node-agent leave` first");
            return Err(Failure::Config(why));
        }
        let directories = [config_file.parent(), token_file.parent(), Some(&config.state_dir)];
        let mut new_directories = Vec::from_iter(directories.into_iter().flatten().flat_map(Path::ancestors));
        new_directories.retain(|directory| !directory.exists());
        new_directories.sort_by(|a, b| b.cmp(a));
        Ok(Attempt { config_file, token_file, state_dir: &config.state_dir, before, new_directories })
    }

    async fn write(
        &self,
        bootstrap_kubeconfig: Vec<u8>,
        settings: &str,
        cluster: ClusterSettings,
    ) -> Result<(), String> {
        // The host's own settings may need the cluster's range, before the service has credentials to read it.
        if !cluster.settings.is_empty() {
            store::save(self.state_dir, &StoredSettings { in_force: cluster, ..StoredSettings::default() }).await?;
        }
        store::write(self.token_file.to_owned(), bootstrap_kubeconfig, store::SECRET).await?;
        config_file::write(self.config_file, settings).await
    }

    /// Puts the files back. `report` is how the service was taken down.
    async fn fail(&self, why: String, report: LeaveReport, print: Print<'_>) -> Failure {
        let mut lines = report.lines;
        lines.extend(remove_file(self.token_file));
        lines.extend(remove_file(&self.state_dir.join(StoredSettings::FILE)));
        match &self.before {
            Some(text) => lines.extend(config_file::write(self.config_file, text).await.err().map(Err)),
            None => lines.extend(remove_file(self.config_file)),
        }
        for directory in &self.new_directories {
            fs::remove_dir(directory).ok();
        }
        for task in report.left_to_do {
            print(&format!("unless you join again, {task}"));
        }
        let failures = Vec::from_iter(lines.into_iter().filter_map(Result::err));
        if failures.is_empty() {
            Failure::Other(format!("{why}. The join is undone"))
        } else {
            Failure::Other(format!("{why}. Undoing the join failed too: {}", failures.join("; ")))
        }
    }
}
