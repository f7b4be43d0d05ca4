//! An uplink with no room for IPv6 inside the tunnel. Pure.

use super::device::overhead;
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::network::{View, least_mtu};

/// The kernel does not fragment the tunnel's IPv6 packets, and no sender can be asked for less than 1280 bytes.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "{link} has MTU {mtu}, so the tunnel drops IPv6 packets of more than {passes} bytes, and pods send {least}; \
     raise that MTU to {needed} on every Node, or use --routing direct if the link carries pod addresses. \
     IPv4 is not affected",
    passes = mtu.saturating_sub(overhead(Family::V6)),
    least = least_mtu(Family::V6),
)]
pub struct NarrowUplink {
    pub link: String,
    pub mtu: u32,
    pub needed: u32,
}

impl NarrowUplink {
    /// Only while some peer is routed through the IPv6 tunnel.
    pub fn find(view: &View<'_>) -> Option<NarrowUplink> {
        let tunnel = view.kernel.link_named(Device::Vxlan(Family::V6))?;
        let is_used = view.kernel.peer_ranges().get(&tunnel.index).is_some_and(|ranges| !ranges.is_empty());
        let uplink = view.uplink(Family::V6)?;
        let needed = least_mtu(Family::V6) + overhead(Family::V6);
        if !is_used || uplink.mtu >= needed {
            return None;
        }
        Some(NarrowUplink { link: view.exit(&uplink).name.clone(), mtu: uplink.mtu, needed })
    }
}
