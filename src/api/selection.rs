//! What a list or a watch is of.

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{ListParams, WatchParams};
use kube::core::Request;

use super::objects::collection;
use super::records;

/// Four times what Kubernetes supports.
pub const NODE_LIMIT: usize = 20_000;
/// The switch and the cluster's root certificate lie among the records.
const OTHER_CONFIG_MAPS: usize = 2;
/// About a page.
const FEW_NODES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selection<'a> {
    Nodes,
    Node(&'a str),
    /// The Nodes that lack the label of a record, and about how many those are.
    Unrecorded {
        expected: usize,
    },
    Records,
}

impl Selection<'_> {
    pub(super) fn collection(self) -> Request {
        match self {
            Selection::Records => collection::<ConfigMap>(Some(records::NAMESPACE)),
            _ => collection::<Node>(None),
        }
    }

    pub(super) fn list_params(self) -> ListParams {
        let WatchParams { field_selector, label_selector, .. } = self.watch_params();
        let params = ListParams { field_selector, label_selector, ..ListParams::default() };
        match self {
            // To select by label, the server may read every Node from etcd. Its cache spares that, but knows no pages.
            Selection::Unrecorded { expected } if expected <= FEW_NODES => params.match_any(),
            Selection::Records => params.limit(500),
            _ => params.limit(FEW_NODES as u32),
        }
    }

    pub(super) fn watch_params(self) -> WatchParams {
        match self {
            Selection::Nodes | Selection::Records => WatchParams::default(),
            Selection::Node(name) => WatchParams::default().fields(&format!("metadata.name={name}")),
            Selection::Unrecorded { .. } => WatchParams::default().labels(&format!("!{}", records::LABEL)),
        }
    }

    pub(super) fn limit(self) -> usize {
        if self == Selection::Records { NODE_LIMIT + OTHER_CONFIG_MAPS } else { NODE_LIMIT }
    }
}
