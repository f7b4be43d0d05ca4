//! A chosen address, and the rule that chose it.

use std::fmt;
use std::net::IpAddr;

use crate::base::ip::Family;

#[derive(Clone, Debug, PartialEq)]
pub struct Pick {
    pub address: IpAddr,
    /// Empty for an address that the cloud provider lists and no interface holds.
    pub interface: String,
    pub rule: Rule,
}

impl Pick {
    pub fn family(&self) -> Family {
        Family::of(self.address)
    }

    /// Whether a route to the API server, had one been known, would have taken precedence over this rule.
    pub fn is_made_without_server_route(&self) -> bool {
        matches!(self.rule, Rule::DefaultRoute | Rule::Provisional)
    }
}

/// The rule that chose an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Pinned(PinnedBy),
    Provider,
    Remembered,
    TowardServer,
    DefaultRoute,
    Provisional,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PinnedBy {
    Flag,
    Kubelet,
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Rule::Pinned(by) => write!(out, "named by {by}"),
            Rule::Provider => out.write_str("listed by the cloud provider"),
            Rule::Remembered => out.write_str("chosen before and still usable"),
            Rule::TowardServer => out.write_str("on the interface that leads to the API server"),
            Rule::DefaultRoute => out.write_str("on the interface of the best default route"),
            Rule::Provisional => {
                out.write_str("first in the fixed order; provisional, as no route selects its interface")
            }
        }
    }
}

impl fmt::Display for PinnedBy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            PinnedBy::Flag => "--node-ip",
            PinnedBy::Kubelet => "the kubelet's provided-node-ip annotation",
        })
    }
}
