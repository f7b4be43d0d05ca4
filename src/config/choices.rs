//! The settings that take one of a few values.

use std::path::PathBuf;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    Standalone,
    Kubelet,
    RoutesOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    Auto,
    Direct,
    Vxlan,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encrypt {
    #[default]
    Off,
    Prefer,
    Require,
}

impl Encrypt {
    pub fn is_off(&self) -> bool {
        *self == Encrypt::Off
    }

    pub fn name(self) -> &'static str {
        match self {
            Encrypt::Off => "off",
            Encrypt::Prefer => "prefer",
            Encrypt::Require => "require",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Notices {
    Off,
    Report,
    Cordon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

/// What our rules in the host's firewall accept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AcceptForwarding {
    Off,
    /// `auto`: the packets that our own table has marked.
    Marked,
    /// `true`: all forwarded packets from and to the cluster range.
    All,
}

impl AcceptForwarding {
    pub fn is_on(self) -> bool {
        self != AcceptForwarding::Off
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum CniConfDir {
    None,
    At(PathBuf),
}

/// Stored under its config key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PodSetting {
    CniConfDir,
    Masquerade,
    AcceptForwarding,
}
