//! The plugin `loopback`, which containerd runs for every pod.

use serde_json::{Value, json};

use super::call::{Call, Command};
use super::error::{Code, Error};
use super::namespace::Namespace;
use super::result::{self, Assigned};

const NAME: &str = "lo";
const INDEX: u32 = 1;

pub async fn perform(call: &Call) -> Result<Option<Value>, Error> {
    let failure = Error::during("set up the pod's loopback interface");
    match &call.command {
        Command::Add { namespace, .. } => {
            Namespace::open(namespace)?.kernel.set_up(INDEX).await.map_err(failure)?;
            let assigned = "127.0.0.1/8".parse().map(|address| Assigned { address, gateway: None });
            let interface = json!({"name": NAME, "mac": "00:00:00:00:00:00", "sandbox": namespace.to_string_lossy()});
            Ok(Some(result::extend(call, vec![interface], assigned.ok().as_slice())))
        }
        Command::Check { namespace, .. } => {
            let link = Namespace::open(namespace)?.kernel.link_named(NAME).await.map_err(failure)?;
            if link.is_some_and(|link| link.enabled) { Ok(None) } else { Err(Code::CheckFailed.with("lo is down")) }
        }
        // The interface goes with the namespace.
        Command::Delete { .. } | Command::Status | Command::CollectGarbage => Ok(None),
    }
}
