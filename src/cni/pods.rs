//! The pods on this host, read from the kernel. Their leases would not do: those outlast a reboot, and say nothing of
//! pods that another CNI file attached.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use crate::base::device::{POD_BRIDGE, POD_LINK_PREFIX, routed_pod_links};
use crate::base::sysctl;
use crate::netlink::{Containers, Error, Link};

/// Reading every pod is costly, and a change that affects them all shows in the [`Fingerprint`].
const RESCAN: Duration = Duration::from_secs(300);
/// A change may be the first step of several.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// The link on which this host sees its packets: its veth's near end, or the bridge.
    pub link: String,
    pub link_index: u32,
    pub addresses: Vec<IpAddr>,
    /// The MTU of its veth pair, which is the same at both ends.
    pub mtu: u32,
    /// Those of its addresses in the pod CIDR that the kernel would send elsewhere, or nowhere.
    pub unrouted: Vec<IpAddr>,
}

impl Pod {
    /// Whether our plugin attached it.
    pub fn is_routed(&self) -> bool {
        self.link.starts_with(POD_LINK_PREFIX)
    }

    pub fn is_on_bridge(&self) -> bool {
        self.link == POD_BRIDGE
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pods {
    /// Absent if they could never be read.
    pub attached: Option<Vec<Pod>>,
}

impl Pods {
    pub fn iter(&self) -> impl Iterator<Item = &Pod> {
        self.attached.iter().flatten()
    }
}

/// State that is cheap to read. A change in it triggers a scan of the pods.
#[derive(Default, PartialEq)]
struct Fingerprint {
    pod_cidrs: Vec<IpNet>,
    links: BTreeSet<String>,
    bridge: Option<Link>,
    /// Where the kernel sends packets for one pod of each family.
    sample_routes: Vec<Option<u32>>,
}

pub struct PodReader {
    kernel: Option<Containers>,
    fingerprint: Fingerprint,
    pods: Pods,
    settled_at: Instant,
    rescan_at: Instant,
}

impl PodReader {
    pub fn open() -> PodReader {
        let now = Instant::now();
        let kernel = Containers::open().ok();
        PodReader {
            kernel,
            fingerprint: Fingerprint::default(),
            pods: Pods::default(),
            settled_at: now,
            rescan_at: now,
        }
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
        self.pods.clone()
    }

    async fn update(&mut self, pod_cidrs: &[IpNet]) -> Result<(), Error> {
        let Some(kernel) = &mut self.kernel else { return Ok(()) };
        let now = Instant::now();
        let fingerprint = read_fingerprint(kernel, pod_cidrs, &self.pods).await?;
        if fingerprint != self.fingerprint {
            self.fingerprint = fingerprint;
            self.settled_at = now + SETTLING;
        }
        if now < self.settled_at || now >= self.rescan_at {
            self.pods.attached = Some(scan(kernel, pod_cidrs).await?);
            self.rescan_at = now + RESCAN;
        }
        Ok(())
    }
}

async fn read_fingerprint(kernel: &mut Containers, pod_cidrs: &[IpNet], known: &Pods) -> Result<Fingerprint, Error> {
    let mut sample_routes = Vec::new();
    for cidr in pod_cidrs {
        if let Some(address) = known.iter().flat_map(|pod| &pod.addresses).find(|address| cidr.contains(*address)) {
            sample_routes.push(kernel.link_towards(*address).await?);
        }
    }
    let links = routed_pod_links().map_err(std::io::Error::from)?;
    Ok(Fingerprint {
        pod_cidrs: pod_cidrs.to_vec(),
        links,
        bridge: kernel.link_named(POD_BRIDGE).await?,
        sample_routes,
    })
}

/// The pods on our links and on the bridge, and any other that has an address in `ranges`.
pub(super) async fn scan(kernel: &mut Containers, ranges: &[IpNet]) -> Result<Vec<Pod>, Error> {
    let is_in_range = |address: &IpAddr| ranges.iter().any(|range| range.contains(address));
    let bridge = kernel.link_named(POD_BRIDGE).await?;
    let mut pods = Vec::new();
    for veth in kernel.veths().await? {
        let link = match (veth.link.controller, &bridge) {
            (None, _) => &veth.link,
            (Some(controller), Some(bridge)) if controller == bridge.index => bridge,
            (Some(_), _) => continue,
        };
        let mut pod = Pod { link: link.name.clone(), link_index: link.index, mtu: veth.link.mtu, ..Pod::default() };
        let is_surely_a_pod = pod.is_routed() || pod.is_on_bridge();
        pod.addresses = match kernel.far_addresses(&veth).await {
            Ok(addresses) => addresses,
            Err(error) if is_surely_a_pod => return Err(error),
            // On a host that is itself a container, the uplink is a veth into a namespace that we may not read.
            Err(_) => continue,
        };
        if !is_surely_a_pod && !pod.addresses.iter().any(is_in_range) {
            continue;
        }
        for address in pod.addresses.iter().copied().filter(is_in_range) {
            if kernel.link_towards(address).await? != Some(pod.link_index) {
                pod.unrouted.push(address);
            }
        }
        pods.push(pod);
    }
    Ok(pods)
}

/// The link of a pod with a hostPort routes the host's loopback addresses, which only our table keeps from the pod.
pub fn close_loopback_to_pods() -> Result<(), String> {
    let links = routed_pod_links().map_err(|error| format!("cannot list the pods' links: {error}"))?;
    let settings = links.iter().map(|link| format!("net/ipv4/conf/{link}/route_localnet"));
    settings.filter(|it| sysctl::is_set(it)).try_for_each(|it| sysctl::write(&it, "0", "its hostPorts are closed"))
}
