//! What `status` shows of the controller.

use ipnet::IpNet;
use jiff::SignedDuration;
use serde::Serialize;

use super::allocator::{Ledger, RangeUse, usage};
use super::cluster::{Cluster, Error, read_lease};
use crate::api::Api;

/// Far longer than a change of leader takes, which leaves room for a clock that is off.
const ABSENT_AFTER: SignedDuration = SignedDuration::from_mins(2);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub pod_ranges: Vec<RangeUse>,
    pub warnings: Vec<String>,
}

impl Overview {
    /// `None` if the cluster has no controller, or these credentials may not see it. `held` are all Nodes' pod CIDRs.
    pub async fn read(api: &Api, held: &[IpNet]) -> Result<Option<Overview>, String> {
        let ledger: Ledger = match api.read().await {
            Ok(found) => found.contents,
            Err(error) if error.is_refusal() || matches!(error, Error::Missing(_)) => return Ok(None),
            Err(error) => return Err(error.to_string()),
        };
        let lease = read_lease(api).await.map_err(|error| error.to_string())?.spec.unwrap_or_default();
        let is_recent = lease.renew_time.is_some_and(|time| api.now().duration_since(time.0) < ABSENT_AFTER);
        let warnings = if is_recent && lease.holder_identity.is_some_and(|holder| !holder.is_empty()) {
            ledger.problems
        } else {
            vec!["none leads; check kube-node-agent-controller on the control-plane hosts".to_owned()]
        };
        Ok(Some(Overview { pod_ranges: usage(&ledger.pod_ranges, &ledger.service_cidrs, held), warnings }))
    }
}
