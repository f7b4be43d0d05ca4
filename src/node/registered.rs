//! The file in the state directory that says the Node is registered.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::store::{self, Stored};
use crate::health::{Health, Severity};

const SUBJECT: &str = "the registration file";

/// Exists while the Node does, for a kubelet's unit to wait on.
#[derive(Serialize, Deserialize)]
pub struct Registered {
    pub uid: String,
}

impl Stored for Registered {
    const FILE: &'static str = "registered";
    const VERSION: u32 = 1;
}

/// What the file holds.
#[derive(Default, PartialEq)]
pub enum RegisteredFile {
    /// At the start, and after a write that failed.
    #[default]
    Unknown,
    Absent,
    Present {
        uid: String,
    },
}

impl RegisteredFile {
    /// `uid` is the Node's, if there is one.
    pub async fn update(&mut self, uid: Option<String>, state_dir: &Path, health: &Health) {
        let wanted = match uid {
            Some(uid) => RegisteredFile::Present { uid },
            None => RegisteredFile::Absent,
        };
        if *self == wanted {
            return;
        }
        let outcome = match &wanted {
            RegisteredFile::Present { uid } => store::save(state_dir, &Registered { uid: uid.clone() }).await,
            _ => store::delete(&state_dir.join(Registered::FILE)).await.map(drop).map_err(|error| error.to_string()),
        };
        *self = if outcome.is_ok() { wanted } else { RegisteredFile::Unknown };
        health.track(SUBJECT, Severity::Warning, outcome);
    }
}
