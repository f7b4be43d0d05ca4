//! What a list or a watch is of.

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{ListParams, WatchParams};
use kube::core::Request;

use crate::api::client::{collection, records};

/// Four times what Kubernetes supports.
pub const NODE_LIMIT: usize = 20_000;
/// The records' namespace also holds the ConfigMap that switches them on, and `kube-root-ca.crt`.
const OTHER_CONFIG_MAPS: usize = 2;
/// The size of a list's first page.
pub const FEW_NODES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selection<'a> {
    Nodes,
    Node(&'a str),
    /// The Nodes without the record label. `expected` estimates their number, and `total` is that of all Nodes.
    Unrecorded {
        expected: usize,
        total: usize,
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

    pub(super) fn first_page(self) -> ListParams {
        let WatchParams { field_selector, label_selector, .. } = self.watch_params();
        let limit = if self == Selection::Records { 500 } else { FEW_NODES as u32 };
        ListParams { field_selector, label_selector, ..ListParams::default() }.limit(limit)
    }

    /// To select by label, the server may read every Node from etcd. A list from its cache avoids that, but cannot be
    /// paged and may be stale.
    pub(super) fn is_listed_from_cache(self) -> bool {
        matches!(self, Selection::Unrecorded { expected, .. } if expected <= FEW_NODES)
    }

    /// How many objects the server reads for a list that has `count`.
    pub(super) fn objects_read(self, count: usize) -> usize {
        match self {
            Selection::Unrecorded { total, .. } if !self.is_listed_from_cache() => total.max(count),
            _ => count,
        }
    }

    pub(super) fn watch_params(self) -> WatchParams {
        match self {
            Selection::Nodes | Selection::Records => WatchParams::default(),
            Selection::Node(name) => WatchParams::default().fields(&format!("metadata.name={name}")),
            Selection::Unrecorded { .. } => WatchParams::default().labels(&format!("!{}", records::RECORD_LABEL)),
        }
    }

    pub(super) fn limit(self) -> usize {
        if self == Selection::Records { NODE_LIMIT + OTHER_CONFIG_MAPS } else { NODE_LIMIT }
    }
}
