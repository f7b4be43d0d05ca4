//! Our copy of the Node, as the server last showed it. Pure.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

#[derive(Default)]
pub enum NodeCopy {
    /// There has been no Node since the agent started.
    #[default]
    NeverSeen,
    Present(Box<Node>),
    Deleted,
}

impl NodeCopy {
    pub fn node(&self) -> Option<&Node> {
        match self {
            NodeCopy::Present(node) => Some(node),
            NodeCopy::NeverSeen | NodeCopy::Deleted => None,
        }
    }

    pub fn uid(&self) -> Option<String> {
        self.node()?.uid()
    }

    pub fn resource_version(&self) -> Option<String> {
        self.node()?.resource_version()
    }

    /// Takes the server's answer, which is `None` if it has no such Node.
    pub fn replace(&mut self, answer: Option<Node>) {
        *self = match (answer, &*self) {
            (Some(node), _) => NodeCopy::Present(Box::new(node)),
            (None, NodeCopy::NeverSeen) => NodeCopy::NeverSeen,
            (None, NodeCopy::Present(_) | NodeCopy::Deleted) => NodeCopy::Deleted,
        };
    }
}
