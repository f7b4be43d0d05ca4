//! What a standalone Node reports of its host, in place of a kubelet.

use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::{self, Api};
use crate::machine::resources::Resources;
use crate::node::conditions::{Condition, Pressure};

/// The kubelet's period for reading the host.
pub const READ_INTERVAL: Duration = Duration::from_secs(10);
const VERSION_INTERVAL: Duration = Duration::from_secs(3600);

pub struct HostStatus {
    pub resources: Resources,
    /// The three pressure conditions and Ready.
    pub conditions: Vec<Condition>,
    /// The API server's, which the Node gives as its kubelet's.
    pub server_version: String,
}

impl HostStatus {
    pub async fn read(state_dir: &Path, pressure: &mut Pressure, server_version: String) -> HostStatus {
        let resources = Resources::read(state_dir).await;
        let conditions = pressure.conditions(&resources, Instant::now());
        HostStatus { resources, conditions, server_version }
    }
}

/// The API server's version and when it was read. It is read again after an hour.
#[derive(Default)]
pub struct ServerVersion(Option<(String, Instant)>);

impl ServerVersion {
    pub async fn get(&mut self, api: &Api) -> Result<String, api::Error> {
        if let Some((version, read_at)) = &self.0
            && read_at.elapsed() <= VERSION_INTERVAL
        {
            return Ok(version.clone());
        }
        let version = api.server_version().await?;
        self.0 = Some((version.clone(), Instant::now()));
        Ok(version)
    }

    pub fn forget_unless_recent(&mut self) {
        self.0.take_if(|(_, read_at)| read_at.elapsed() > READ_INTERVAL);
    }
}
