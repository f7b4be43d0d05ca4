//! The ledger, which keeps a block from going to two Nodes even while two controllers think that they lead.
//!
//! 1. A controller begins by writing the ledger, and only then lists the Nodes.
//! 2. It reserves a block in the ledger before it writes the block to the Node. Each write to the ledger is conditional
//!    on the last, so after another's step 1 it can reserve nothing more.
//! 3. The write to the Node is conditional on the version in the reservation.
//!
//! So each block that an earlier controller gave, or may yet give, is in the next one's list or in its ledger. One
//! object serves all blocks, because blocks of different sizes can overlap and would still have different names.

use std::rc::Rc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::config::PodRange;
use crate::controller::cluster::Document;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// Rises at step 1, as a write that changes nothing gets no new version.
    pub epoch: u64,
    pub reservations: Vec<Reservation>,
    /// The last good ones.
    pub pod_ranges: Vec<PodRange>,
    #[serde(rename = "serviceCIDRs")]
    pub service_cidrs: Vec<IpNet>,
    /// For `status`.
    pub problems: Vec<String>,
}

impl Document for Ledger {
    const CONFIG_MAP: &'static str = "kube-node-agent-pod-cidrs";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub node: Rc<str>,
    pub resource_version: String,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<IpNet>,
}
