//! Interruption notices.

use crate::base::text;

/// A cloud's warning that it is going to interrupt this host.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// CamelCase, for the condition and the Event.
    pub reason: &'static str,
    pub message: String,
    /// False where the host's processes survive, as in a live migration.
    pub disruptive: bool,
}

impl Notice {
    /// The message holds text from the cloud, so it is bounded and escaped.
    pub(super) fn new(reason: &'static str, disruptive: bool, message: &str) -> Notice {
        let start: String = message.chars().take(200).collect();
        Notice { reason, message: text::printable(&start), disruptive }
    }
}
