//! After a change to `--encrypt off`, the device stays until peers have had time to stop sending to it.

use std::time::Duration;

use tokio::time::Instant;

use crate::base::device::Device;
use crate::health::{Health, Severity};
use crate::network::{Desired, View};
use crate::peers::Peer;

const SUBJECT: &str = "encryption";
/// How long peers get to move their routes out of WireGuard, once the Node says that it no longer encrypts.
const DRAIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Drain {
    pub ends: Option<Instant>,
}

impl Drain {
    /// Starts the wait once `own`, our Node as peers see it, no longer announces encryption.
    pub fn note_own_node(&mut self, desired: &Desired, own: Option<&Peer>) {
        if desired.config.encrypt.is_off() && own.is_none_or(|own| own.encrypt().is_off()) && !desired.is_drained {
            self.ends.get_or_insert(Instant::now() + DRAIN);
        }
    }

    pub fn finish(&mut self, desired: &mut Desired) {
        self.ends = None;
        desired.is_drained = true;
    }
}

/// Reports a drain that is under way, or a fault of the device that leaves this host sending in plain.
pub fn report_health(view: &View<'_>, fault: Option<String>, health: &Health) {
    match fault {
        Some(fault) => health.raise(SUBJECT, Severity::Unmet, format!("nothing is encrypted: {fault}")),
        None if view.config.encrypt.is_off() && view.kernel.own_device(Device::Wireguard).is_some() => {
            health.raise(SUBJECT, Severity::Starting, "waiting for peers to stop encrypting");
        }
        None => health.clear(SUBJECT),
    }
}
