//! The clouds that the agent knows.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Provider {
    #[default]
    None,
    Auto,
    Aws,
    Gce,
    Azure,
    Openstack,
    Hetzner,
    Digitalocean,
    Oracle,
    Alibaba,
    Scaleway,
    Vultr,
    Linode,
    File,
}

impl Provider {
    /// Whether the first address is a Hostname that is the Node's name, whatever metadata calls the machine.
    pub fn leads_with_node_name(self) -> bool {
        self == Provider::Azure
    }

    /// Whether a node IP is only checked against the cloud's list. Elsewhere it displaces the others of its type.
    pub fn keeps_whole_list(self) -> bool {
        self == Provider::Azure
    }

    pub fn has_notices(self) -> bool {
        matches!(self, Provider::Aws | Provider::Gce | Provider::Azure)
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}
