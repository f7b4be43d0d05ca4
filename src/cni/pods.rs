//! The pods on this host, read from the kernel. The CNI plugin's lease files would not do: they outlast a reboot,
//! and leak. Nor would the bridge's addresses, which the first new pod replaces under the old ones.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use crate::base::device::POD_BRIDGE;
use crate::netlink::{Containers, Error, Link};

/// Reading every pod is costly, and a change that affects them all shows in the [`Fingerprint`].
const RESCAN: Duration = Duration::from_secs(300);
/// A change to the bridge may be the first step of several.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    /// If not, it is attached to no bridge at all.
    pub is_on_bridge: bool,
    pub addresses: Vec<IpAddr>,
    /// The MTU of its veth pair, which is the same at both ends.
    pub mtu: u32,
    /// Those of its addresses in the pod CIDR that the kernel would send elsewhere, or nowhere.
    pub unrouted: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pods {
    pub bridge: Option<Link>,
    /// Absent if they could never be read.
    pub attached: Option<Vec<Pod>>,
}

/// State that is cheap to read. A change in it triggers a scan of the pods.
#[derive(Default, PartialEq)]
struct Fingerprint {
    pod_cidrs: Vec<IpNet>,
    bridge: Option<Link>,
    bridge_addresses: Vec<IpAddr>,
    /// Where the kernel sends packets for one pod of each family.
    sample_routes: Vec<Option<u32>>,
}

pub struct PodReader {
    kernel: Option<Containers>,
    fingerprint: Fingerprint,
    attached: Option<Vec<Pod>>,
    settled_at: Instant,
    rescan_at: Instant,
}

impl PodReader {
    pub fn open() -> PodReader {
        let now = Instant::now();
        let kernel = Containers::open().ok();
        PodReader { kernel, fingerprint: Fingerprint::default(), attached: None, settled_at: now, rescan_at: now }
    }

    pub fn kernel(&mut self) -> Option<&mut Containers> {
        self.kernel.as_mut()
    }

    /// Makes the next call of `read` scan every pod.
    pub fn expire(&mut self) {
        self.rescan_at = Instant::now();
    }

    /// After a failure it returns the last result.
    pub async fn read(&mut self, pod_cidrs: &[IpNet]) -> Pods {
        if let Err(error) = self.update(pod_cidrs).await {
            tracing::debug!("cannot read this host's pods: {error}");
        }
        Pods { bridge: self.fingerprint.bridge.clone(), attached: self.attached.clone() }
    }

    async fn update(&mut self, pod_cidrs: &[IpNet]) -> Result<(), Error> {
        let Some(kernel) = &mut self.kernel else { return Ok(()) };
        let now = Instant::now();
        let fingerprint = read_fingerprint(kernel, pod_cidrs, self.attached.as_deref().unwrap_or_default()).await?;
        if fingerprint != self.fingerprint {
            self.fingerprint = fingerprint;
            self.settled_at = now + SETTLING;
        }
        if now < self.settled_at || now >= self.rescan_at {
            self.attached = Some(scan(kernel, self.fingerprint.bridge.as_ref(), pod_cidrs).await?);
            self.rescan_at = now + RESCAN;
        }
        Ok(())
    }
}

async fn read_fingerprint(kernel: &mut Containers, pod_cidrs: &[IpNet], known: &[Pod]) -> Result<Fingerprint, Error> {
    let bridge = kernel.link_named(POD_BRIDGE).await?;
    let bridge_addresses = match &bridge {
        Some(bridge) => kernel.addresses(bridge.index).await?,
        None => Vec::new(),
    };
    let mut sample_routes = Vec::new();
    for cidr in pod_cidrs {
        if let Some(address) = known.iter().flat_map(|pod| &pod.addresses).find(|address| cidr.contains(*address)) {
            sample_routes.push(kernel.link_towards(*address).await?);
        }
    }
    Ok(Fingerprint { pod_cidrs: pod_cidrs.to_vec(), bridge, bridge_addresses, sample_routes })
}

async fn scan(kernel: &mut Containers, bridge: Option<&Link>, pod_cidrs: &[IpNet]) -> Result<Vec<Pod>, Error> {
    let is_in_pod_cidr = |address: &IpAddr| pod_cidrs.iter().any(|cidr| cidr.contains(address));
    let mut pods = Vec::new();
    for veth in kernel.veths().await? {
        let controller = veth.link.controller;
        let is_on_bridge = bridge.is_some_and(|bridge| controller == Some(bridge.index));
        if controller.is_some() && !is_on_bridge {
            continue;
        }
        let addresses = match kernel.far_addresses(&veth).await {
            Ok(addresses) => addresses,
            Err(error) if is_on_bridge => return Err(error),
            // On a host that is itself a container, the uplink is a veth into a namespace that we may not read.
            Err(_) => continue,
        };
        if !is_on_bridge && !addresses.iter().any(is_in_pod_cidr) {
            continue;
        }
        let mut unrouted = Vec::new();
        for address in addresses.iter().copied().filter(is_in_pod_cidr) {
            if kernel.link_towards(address).await? != Some(controller.unwrap_or(veth.link.index)) {
                unrouted.push(address);
            }
        }
        pods.push(Pod { is_on_bridge, addresses, mtu: veth.link.mtu, unrouted });
    }
    Ok(pods)
}
