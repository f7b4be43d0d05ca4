//! The command line: one file per subcommand, each of which parses, calls and prints.

mod addresses;
mod cleanup;
mod completions;
mod controller;
mod controller_manifest;
mod daemon_set;
mod doctor;
#[cfg(test)]
mod generated;
mod help;
mod install_plugin;
mod join;
mod judge_kubelet;
mod leave;
mod load_guard;
mod log;
mod manifests;
mod node;
mod output;
mod probe;
mod routes;
mod status;
mod template;
mod uninstall;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, Command, FromArgMatches, Subcommand};

use crate::api::Token;
use crate::base::failure::Failure;
use crate::base::pod;
use crate::base::store::{self, Stored};
use crate::config::{self, Config, ControllerConfig, HostSettings, Keys, LogLevel, StoredSettings};
use crate::host::Installed;
use crate::{agent, cni};

/// `EX_CONFIG` of sysexits.h, on which the unit does not restart.
const BAD_CONFIGURATION: u8 = 78;
/// As clap exits.
const WRONG_USAGE: u8 = 2;

#[derive(Args)]
struct Arguments {
    /// Settings in YAML; a flag wins over the file [default: /etc/kube-node-agent/config.yaml; for the controller, controller.yaml]
    #[arg(long, global = true, value_name = "FILE", help_heading = "General")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run the service
    Run {
        /// Make one pass, and exit 0 if everything converged
        #[arg(long)]
        once: bool,
    },
    /// Print the chosen addresses, and why each candidate won or lost
    Addresses {
        /// How to print them
        #[arg(short, long, value_name = "FORMAT", default_value = "table")]
        output: addresses::Format,
    },
    /// Print the Node that `run` would register
    Node {
        /// How to print it
        #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
        output: node::Format,
    },
    /// Print each peer's wanted and installed route, and why they differ
    Routes {
        /// How to print them
        #[arg(short, long, value_name = "FORMAT", default_value = "table")]
        output: output::Format,
    },
    /// Call peers, the API server and a Service as a pod would, and say why any fail; exit 1 if one does
    Probe {
        /// The peers to probe [default: all]
        #[arg(value_name = "NODE")]
        nodes: Vec<String>,
        /// How to print the results
        #[arg(short, long, value_name = "FORMAT", default_value = "table")]
        output: output::Format,
    },
    /// Print each Node's agent and what is wrong with its pod network; exit 1 on any problem
    Status(status::Options),
    /// Check this host's set-up and print a remedy for each failure; changes nothing
    Doctor {
        /// How to print the findings
        #[arg(short, long, value_name = "FORMAT", default_value = "table")]
        output: output::Format,
    },
    /// Remove all that the agent made on this host, and nothing else
    Cleanup,
    /// Print the cluster's manifests, for `kubectl apply -f -`
    Manifests(manifests::Options),
    /// Set up a host that has a kubelet; or join with the words that `kubeadm token create --print-join-command` prints
    Join(join::Options),
    /// Retire this host: stop the service, withdraw from the Node, clean up, and delete the agent's credentials
    Leave,
    /// Give Nodes blocks from podRanges, keep a cloud's routes, and notice machines that are gone
    Controller {
        /// Print what it would change, and exit
        #[arg(long)]
        dry_run: bool,
    },
    /// Print whether a restart would correct this kubelet's node IP, for kube-node-agent-kubelet.service
    #[command(hide = true)]
    JudgeKubelet { pid: u32 },
    /// Install the CNI plugin, for kube-node-agent.service
    #[command(hide = true)]
    InstallPlugin,
    /// Hold pods and their traffic back after a boot, for kube-node-agent-guard.service
    #[command(hide = true)]
    LoadGuard,
    /// Clean this host and its Node, for the pods of `manifests uninstall`
    #[command(hide = true)]
    Uninstall,
    /// Print a completion script, for the packages
    #[command(hide = true)]
    Completions { shell: clap_complete::Shell },
}

fn command() -> Command {
    let command = Command::new("kube-node-agent").version(env!("CARGO_PKG_VERSION"));
    let command = Arguments::augment_args(config::add_settings(command));
    command.about(env!("CARGO_PKG_DESCRIPTION")).long_about(None).arg_required_else_help(true)
}

/// clap repeats a word that it did not expect, which is the token if `--token` was forgotten.
fn without_token(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue] {
        if error.get(kind).is_some_and(|word| word.to_string().parse::<Token>().is_ok()) {
            error.insert(kind, ContextValue::String("TOKEN".to_owned()));
        }
    }
    error
}

/// Runs the command line of this process, and returns its exit code.
pub fn main() -> ExitCode {
    if cni::plugin::is_called() {
        return cni::plugin::main();
    }
    let matches = help::tailored(command())
        .try_get_matches()
        .unwrap_or_else(|error| without_token(join::explain_kubeadms_flag(error)).exit());
    let Arguments { config: file, action } = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Action::Controller { dry_run } = action {
        let config = ControllerConfig::load(file.as_deref(), &matches).map_err(Failure::Config);
        let level = config.as_ref().ok().and_then(|config| config.log_level);
        return finish(level, !dry_run, async { controller::run(config?, dry_run).await });
    }
    let host = HostSettings::load(file.as_deref(), &matches).map_err(Failure::Config);
    let flags = config::joined::keys_of(&matches);
    drop(matches);
    let is_service = matches!(
        action,
        Action::Run { .. }
            | Action::JudgeKubelet { .. }
            | Action::InstallPlugin
            | Action::LoadGuard
            | Action::Uninstall
    );
    finish(host.as_ref().ok().and_then(HostSettings::log_level), is_service, perform(action, host, file, flags))
}

/// Does the work with the log running, and turns its outcome into an exit code.
fn finish(level: Option<LogLevel>, is_service: bool, work: impl Future<Output = Result<(), Failure>>) -> ExitCode {
    let log_guard = log::start(level, is_service);
    let code = match on_one_thread(work) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            tracing::error!("{failure}");
            match failure {
                Failure::Config(_) => BAD_CONFIGURATION.into(),
                Failure::Usage(_) => WRONG_USAGE.into(),
                Failure::Other(_) => ExitCode::FAILURE,
            }
        }
    };
    if let Some(guard) = log_guard {
        log::finish(guard);
    }
    code
}

async fn perform(
    action: Action,
    host: Result<HostSettings, Failure>,
    file: Option<PathBuf>,
    flags: Result<Keys, String>,
) -> Result<(), Failure> {
    let file = file.unwrap_or_else(|| config::DEFAULT_FILE.into());
    let config = async || with_stored_settings(&host).await;
    let config_in_use = async || {
        let mut config = config().await?;
        Installed::hold_off_defaults(&mut config).await.map_err(Failure::Other)?;
        Ok(config)
    };
    match action {
        Action::Join(_) | Action::Leave if pod::is_in_pod() => {
            Err(Failure::Usage("this needs the host; for the DaemonSet, apply `manifests uninstall`".to_owned()))
        }
        Action::Run { once } => agent::run(host?, once).await,
        Action::Addresses { output } => addresses::print(&config().await?, output).await,
        Action::Node { output } => node::print(config().await?, output).await,
        Action::Routes { output } => routes::print(&config_in_use().await?, output).await,
        Action::Probe { nodes, output } => probe::print(&config_in_use().await?, &nodes, output).await,
        Action::Status(options) => status::print(options, config().await).await,
        Action::Doctor { output } => match config_in_use().await {
            Err(failure @ Failure::Other(_)) => Err(failure),
            config => doctor::print(config, file, output).await,
        },
        Action::Cleanup => cleanup::run(&config().await?).await,
        Action::Manifests(options) => manifests::print(options, &flags.map_err(Failure::Usage)?),
        Action::Join(options) => join::run(options, file, flags.map_err(Failure::Usage)?).await,
        Action::Leave => leave::run(&config().await?, &file).await,
        // It has settings of its own, so `main` has run it.
        Action::Controller { .. } => Ok(()),
        Action::JudgeKubelet { pid } => judge_kubelet::print(&config().await?, pid).await,
        Action::InstallPlugin => install_plugin::run(config().await?).await,
        Action::LoadGuard => load_guard::run(config().await, &file).await,
        Action::Uninstall => uninstall::run(config().await?).await,
        Action::Completions { shell } => completions::print(command(), shell),
    }
}

/// With the cluster's settings as the service last had them.
async fn with_stored_settings(host: &Result<HostSettings, Failure>) -> Result<Config, Failure> {
    let host = host.as_ref().map_err(|failure| Failure::Config(failure.to_string()))?;
    let config = match store::try_load::<StoredSettings>(host.state_dir()).await {
        Ok(stored) => host.config(&stored.unwrap_or_default().in_force),
        Err(why) => {
            tracing::warn!("ignoring {}, which {why}", host.state_dir().join(StoredSettings::FILE).display());
            host.waiting_config(&Default::default())
        }
    };
    config.map_err(Failure::Config)
}

fn on_one_thread(work: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // Other threads touch files and resolve names. One outlasts the heartbeat's interval, and each path or name that
    // hangs keeps one more.
    builder.enable_all().max_blocking_threads(64).thread_keep_alive(Duration::from_secs(15));
    let runtime = builder.build().map_err(|error| Failure::Other(format!("cannot start: {error}")))?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, Box::pin(work));
    // A file or a lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
