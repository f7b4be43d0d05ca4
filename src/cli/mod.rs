//! The command line: one file per subcommand, each of which parses, calls and prints.

mod addresses;
mod cleanup;
mod completions;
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

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, Command, FromArgMatches, Subcommand};

use crate::api::Token;
use crate::base::failure::Failure;
use crate::config::joined::Keys;
use crate::config::{self, Config};
use crate::host::Installed;
use crate::{agent, cni};

/// `EX_CONFIG` of sysexits.h, on which the unit does not restart.
const BAD_CONFIGURATION: u8 = 78;
/// As clap exits.
const WRONG_USAGE: u8 = 2;

#[derive(Args)]
struct Arguments {
    /// Settings in YAML; a flag wins over the file [default: /etc/kube-node-agent/config.yaml]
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
    Manifests {
        /// The manifests to print [default: all but rbac; before Kubernetes 1.30, name the first three]
        #[arg(value_name = "NAME")]
        names: Vec<manifests::Manifest>,
    },
    /// Join a cluster with the words that `kubeadm token create --print-join-command` prints
    Join(join::Options),
    /// Retire this host: stop the service, withdraw from the Node, clean up, and delete the agent's credentials
    Leave,
    /// Print whether a restart would correct this kubelet's node IP, for kube-node-agent-kubelet.service
    #[command(hide = true)]
    JudgeKubelet { pid: u32 },
    /// Install the CNI plugin, for kube-node-agent.service
    #[command(hide = true)]
    InstallPlugin,
    /// Hold pods and their traffic back after a boot, for kube-node-agent-guard.service
    #[command(hide = true)]
    LoadGuard,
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
    let config = Config::load(file.as_deref(), &matches).map_err(Failure::Config);
    let flags = config::joined::keys_of(&matches);
    drop(matches);
    let is_service =
        matches!(action, Action::Run { .. } | Action::JudgeKubelet { .. } | Action::InstallPlugin | Action::LoadGuard);
    let log_guard = log::start(config.as_ref().ok().map(|config| config.log_level), is_service);
    let code = match on_one_thread(perform(action, config, file, flags)) {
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
    mut config: Result<Config, Failure>,
    file: Option<PathBuf>,
    flags: Result<Keys, String>,
) -> Result<(), Failure> {
    let file = file.unwrap_or_else(|| config::DEFAULT_FILE.into());
    if let (Action::Routes { .. } | Action::Probe { .. } | Action::Doctor { .. }, Ok(config)) = (&action, &mut config) {
        Installed::hold_off_defaults(config).await.map_err(Failure::Other)?;
    }
    match action {
        Action::Run { .. } if config.as_ref().is_ok_and(|config| config.mode.is_none()) => {
            Err(Failure::Config(config::MODE_REQUIRED.to_owned()))
        }
        Action::Run { once } => agent::run(config?, once).await,
        Action::Addresses { output } => addresses::print(&config?, output).await,
        Action::Node { output } => node::print(config?, output).await,
        Action::Routes { output } => routes::print(&config?, output).await,
        Action::Probe { nodes, output } => probe::print(&config?, &nodes, output).await,
        Action::Status(options) => status::print(options, config).await,
        Action::Doctor { output } => doctor::print(config, file, output).await,
        Action::Cleanup => cleanup::run(&config?).await,
        Action::Manifests { names } => manifests::print(&names),
        Action::Join(options) => join::run(options, file, flags.map_err(Failure::Usage)?).await,
        Action::Leave => leave::run(&config?, &file).await,
        Action::JudgeKubelet { pid } => judge_kubelet::print(&config?, pid).await,
        Action::InstallPlugin => install_plugin::run(config?).await,
        Action::LoadGuard => load_guard::run(config, &file).await,
        Action::Completions { shell } => completions::print(command(), shell),
    }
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
