//! What the agent has put on the host that carries no mark of its own, so that it can be found after the settings
//! have changed.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::store::Stored;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    pub cni_file: Option<PathBuf>,
    pub masquerade: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accept_forwarding: bool,
}

impl Stored for Installed {
    const FILE: &'static str = "installed.json";
    const VERSION: u32 = 1;
    const IS_CACHE: bool = false;
}
