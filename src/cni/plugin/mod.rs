//! The CNI plugin, which a container runtime runs for each pod. It gives the pod a veth pair and an address in each
//! pod CIDR, with a route to each and no bridge. It needs the service only for hostPorts.

mod add;
mod bridge;
mod call;
mod check;
mod delete;
mod error;
mod loopback;
mod namespace;
mod result;

use std::io::{self, Read, Write};
use std::process::ExitCode;

use call::{Call, Command, Version};
use error::{Code, Error};
use serde_json::{Value, json};

use super::boot;
use crate::netlink::Containers;

const INPUT_LIMIT: u64 = 4 << 20;

/// Whether a runtime has started this process. It passes everything in the environment and on standard input.
pub fn is_called() -> bool {
    std::env::var_os("CNI_COMMAND").is_some() && std::env::args_os().len() == 1
}

pub fn main() -> ExitCode {
    let config = read_config(io::stdin());
    let version = config
        .as_ref()
        .ok()
        .and_then(|config| config["cniVersion"].as_str())
        .unwrap_or(Version::LATEST.name())
        .to_owned();
    let (printed, code) = match answer(config) {
        Ok(result) => (result, ExitCode::SUCCESS),
        Err(error) => (Some(error.to_json()), ExitCode::FAILURE),
    };
    let Some(mut printed) = printed else { return code };
    printed["cniVersion"] = version.into();
    writeln!(io::stdout(), "{printed}").map_or(ExitCode::FAILURE, |()| code)
}

fn read_config(input: impl Read) -> Result<Value, Error> {
    let mut bytes = Vec::new();
    input.take(INPUT_LIMIT + 1).read_to_end(&mut bytes).map_err(Error::during("read the configuration"))?;
    if bytes.len() as u64 > INPUT_LIMIT {
        return Err(Code::InvalidConfig
            .with(format!("the configuration is larger than the limit of {} MiB", INPUT_LIMIT >> 20)));
    }
    let config = serde_json::from_slice(&bytes).map(Value::Object);
    config.map_err(|error| Code::Undecodable.with(format!("the configuration is no JSON object: {error}")))
}

/// What to print, if anything.
fn answer(config: Result<Value, Error>) -> Result<Option<Value>, Error> {
    let variable = |name: &str| std::env::var(name).ok();
    if variable("CNI_COMMAND").as_deref() == Some("VERSION") {
        return Ok(Some(json!({"supportedVersions": Version::ALL.map(Version::name)})));
    }
    let call = Call::parse(variable, config?)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::during("start"))?;
    runtime.block_on(perform(&call))
}

async fn perform(call: &Call) -> Result<Option<Value>, Error> {
    if call.config["type"] == "loopback" {
        return loopback::perform(call).await;
    }
    match &call.command {
        Command::Add { .. } if !boot::is_set_up() => Err(Code::TryAgainLater.with(NOT_SET_UP)),
        Command::Add { attachment, namespace } => add::add(call, attachment, namespace).await.map(Some),
        Command::Delete { attachment, namespace } => {
            delete::delete(call, attachment, namespace.as_deref()).await.map(|()| None)
        }
        Command::Check { attachment, namespace } => check::check(call, attachment, namespace).await.map(|()| None),
        Command::Status if !boot::is_set_up() => Err(Code::NotAvailable.with(NOT_SET_UP)),
        Command::Status => Ok(None),
        Command::CollectGarbage => delete::collect_garbage(call).await.map(|()| None),
    }
}

fn open_host() -> Result<Containers, Error> {
    Containers::open().map_err(Error::during("open a netlink socket"))
}

const NOT_SET_UP: &str =
    "kube-node-agent has not set this host up for pods since the boot; see `systemctl status kube-node-agent`";

/// Reads `input` as each command's.
#[cfg(fuzzing)]
pub fn fuzz(input: &[u8]) {
    let variable = |name: &str| Some(if name == "CNI_COMMAND" { "ADD" } else { "a" }.to_owned());
    if let Ok(call) = read_config(input).and_then(|config| Call::parse(variable, config)) {
        drop((
            call.settings(),
            call.host_ports(),
            result::extend(&call, Vec::new(), &[]),
            result::addresses_on(&call, "a"),
        ));
    }
}
