//! `join`: sets a worker up, or goes from the words that kubeadm prints to a Ready Node.

use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ErrorKind};
use clap::{Args, value_parser};

use super::output::show;
use crate::api::{CaHash, JoinConfig};
use crate::base::failure::Failure;
use crate::base::text::printable;
use crate::config::Keys;
use crate::membership::{self, Request};

#[derive(Args)]
pub struct Options {
    /// The API server, for a host that is to get credentials of its own
    #[arg(value_name = "HOST:PORT", requires_all = ["token", "discovery_token_ca_cert_hash"])]
    endpoint: Option<String>,
    /// A bootstrap token, which is sent only once the cluster is proven
    // It is parsed later, since clap would repeat a bad one.
    #[arg(long, value_name = "TOKEN", requires = "endpoint")]
    token: Option<String>,
    /// The hash of the cluster's certificate authority; may be repeated
    #[arg(long, value_name = "sha256:HEX", requires = "endpoint", value_delimiter = ',')]
    discovery_token_ca_cert_hash: Vec<CaHash>,
    /// Write the files, and leave the service alone
    #[arg(long)]
    no_start: bool,
    /// How long to wait for the cluster, and then for the Node to be Ready
    #[arg(long, value_name = "SECONDS", default_value = "90", value_parser = value_parser!(u64).range(1..=86_400))]
    timeout: u64,
}

pub async fn run(options: Options, config_file: PathBuf, flags: Keys) -> Result<(), Failure> {
    let request = Request {
        config_file: std::path::absolute(config_file).map_err(|error| Failure::Usage(format!("--config: {error}")))?,
        flags,
        starts_service: !options.no_start,
        time_limit: Duration::from_secs(options.timeout),
    };
    // A terminal that is gone must not stop a join halfway.
    let print = |line: &str| drop(show(&(printable(line) + "\n")));
    let Some((endpoint, token)) = options.endpoint.zip(options.token) else {
        return membership::set_up_worker(request, &print).await;
    };
    let join_config = JoinConfig::new(&endpoint, &token, options.discovery_token_ca_cert_hash);
    membership::join(join_config.map_err(Failure::Usage)?, request, &print).await
}

/// clap would suggest the flag of ours that is spelt most like it.
pub fn explain_kubeadms_flag(error: clap::Error) -> clap::Error {
    let is_about_join = error.kind() == ErrorKind::UnknownArgument && std::env::args_os().any(|word| word == "join");
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    match advice_on_kubeadms(&flag).filter(|_| is_about_join) {
        Some(advice) => clap::Error::raw(error.kind(), format!("{flag} is a flag of kubeadm's; {advice}\n")),
        None => error,
    }
}

fn advice_on_kubeadms(flag: &str) -> Option<&'static str> {
    Some(match flag {
        "--control-plane" | "--certificate-key" | "--apiserver-advertise-address" | "--apiserver-bind-port" => {
            "this command makes no control-plane host, so run `kubeadm join` for that"
        }
        "--cri-socket" | "--ignore-preflight-errors" | "--skip-phases" | "--patches" | "--rootfs" => {
            "this command sets up no kubelet, so leave it out"
        }
        "--discovery-token" | "--tls-bootstrap-token" => "give the one token as --token",
        "--discovery-token-unsafe-skip-ca-verification" => {
            "this command sends the token only to a proven cluster, so give --discovery-token-ca-cert-hash, which \
             `kubeadm token create --print-join-command` prints"
        }
        "--discovery-file" => {
            "set bootstrapKubeconfig in the config file instead, as the manual's page Other set-ups shows"
        }
        "--dry-run" => "--no-start checks the cluster and writes the settings, but starts nothing",
        "--v" | "-v" => "use --log-level",
        _ => return None,
    })
}
