//! `controller --dry-run`: one look at the cluster and the cloud, with no Lease and no write.

use std::rc::Rc;

use super::aws::Aws;
use super::cluster::{Error, NodeView};
use super::{allocator, cloud};
use crate::api::{self, Api, Selection};
use crate::base::failure::Failure;
use crate::config::ControllerConfig;
use crate::health::Health;

/// A line for each change that a leader would make, and for each thing in its way.
pub async fn dry_run(config: &ControllerConfig) -> Result<Vec<String>, Failure> {
    let failure = |error: Error| Failure::Other(error.to_string());
    let health = Rc::new(Health::silent());
    let api = Api::new(&config.kubeconfig().map_err(Failure::Config)?, health.clone());
    let mut lines = allocator::preview(&api, list(&api).await.map_err(failure)?).await.map_err(failure)?;
    if let Some(settings) = &config.cloud {
        let aws = Aws::connect(settings).await.map_err(|error| Failure::Other(error.to_string()))?;
        let preview = cloud::preview(&api, &aws, settings, &health, list(&api).await.map_err(failure)?).await;
        lines.extend(preview.map_err(|error| Failure::Other(error.to_string()))?);
    }
    Ok(lines)
}

async fn list<T: NodeView>(api: &Api) -> Result<Vec<T>, Error> {
    Ok(api::list(api, Selection::Nodes, T::of).await?.0)
}
