//! All that routing asks of the kernel. Tests of the loop put a scripted one in its place.

use ipnet::IpNet;
use nix::errno::Errno;

use super::mirror::{Mirror, Scope, WireguardMirror};
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::base::sysctl::{self, RpFilter};
use crate::machine;
use crate::netlink::wireguard::{self, Change, Interface};
use crate::netlink::{Error, Event, Interest, Link, Monitor, Netlink, Object, Write, offload};

/// What became of each write, in order.
pub type Outcomes = Vec<Result<(), Error>>;

pub trait Kernel {
    fn has_net_admin(&self) -> bool;

    /// Reads everything in `scope` anew. Events from before are dropped.
    async fn dump(&mut self, scope: Scope<'_>) -> Result<Mirror, Error>;

    async fn apply<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) -> Result<Outcomes, Error>;

    /// Says whether the setting had to be changed.
    async fn set_checksum_offload(&mut self, link: u32, wanted: bool) -> Result<bool, Error>;

    async fn read_wireguard(&mut self, link: u32) -> Result<Interface, Error>;

    async fn change_wireguard(&mut self, link: u32, changes: &[Change]) -> Result<(), Error>;

    /// `link` may be `all`.
    fn rp_filter(&self, link: &str) -> Option<RpFilter>;

    fn set_rp_filter(&mut self, link: &str, value: RpFilter, why: &str) -> Result<(), String>;

    /// As [`sysctl::raise`].
    fn raise_sysctl(&mut self, setting: &str, least: u32, why: &str) -> Result<(), String>;

    async fn neighbour_limit(&mut self, family: Family) -> Result<u32, Error>;

    /// Returns when there may be events.
    async fn readable(&mut self);

    fn drain(&mut self, on_event: impl FnMut(Event));
}

pub struct Linux {
    netlink: Netlink,
    monitor: Monitor,
    has_net_admin: bool,
}

impl Linux {
    pub fn open(cluster_cidrs: &[IpNet]) -> Result<Linux, Error> {
        let monitor = Monitor::open(&Interest { routes_into: cluster_cidrs.to_vec(), ..Interest::default() })?;
        Ok(Linux { netlink: Netlink::open()?, monitor, has_net_admin: machine::has_net_admin() })
    }
}

impl Kernel for Linux {
    fn has_net_admin(&self) -> bool {
        self.has_net_admin
    }

    async fn dump(&mut self, scope: Scope<'_>) -> Result<Mirror, Error> {
        self.monitor.drain(drop);
        let mut mirror = read_links_and_routes(&mut self.netlink, scope).await?;
        // Subscribing comes before reading the entries, or a change between the two would be missed.
        self.monitor.narrow(&Interest {
            routes_into: scope.cluster_cidrs.to_vec(),
            entries_of: mirror.own_devices().map(|(_, link)| link.index).collect(),
            except_from: Some(self.netlink.port()),
            ..Interest::default()
        })?;
        read_entries(&mut self.netlink, scope, &mut mirror).await?;
        Ok(mirror)
    }

    async fn apply<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) -> Result<Outcomes, Error> {
        self.netlink.apply(writes).await
    }

    async fn set_checksum_offload(&mut self, link: u32, wanted: bool) -> Result<bool, Error> {
        offload::set_checksum_offload(link, wanted).await
    }

    async fn read_wireguard(&mut self, link: u32) -> Result<Interface, Error> {
        wireguard::read(link).await
    }

    async fn change_wireguard(&mut self, link: u32, changes: &[Change]) -> Result<(), Error> {
        wireguard::apply(link, changes).await
    }

    fn rp_filter(&self, link: &str) -> Option<RpFilter> {
        RpFilter::read(link)
    }

    fn set_rp_filter(&mut self, link: &str, value: RpFilter, why: &str) -> Result<(), String> {
        value.write(link, why)
    }

    fn raise_sysctl(&mut self, setting: &str, least: u32, why: &str) -> Result<(), String> {
        sysctl::raise(setting, least, why)
    }

    async fn neighbour_limit(&mut self, family: Family) -> Result<u32, Error> {
        self.netlink.neighbour_limit(family).await
    }

    async fn readable(&mut self) {
        self.monitor.readable().await;
    }

    fn drain(&mut self, on_event: impl FnMut(Event)) {
        self.monitor.drain(on_event);
    }
}

/// A mirror that is read once, for the commands.
pub async fn snapshot(scope: Scope<'_>) -> Result<Mirror, Error> {
    let mut netlink = Netlink::open()?;
    let mut mirror = read_links_and_routes(&mut netlink, scope).await?;
    read_entries(&mut netlink, scope, &mut mirror).await?;
    Ok(mirror)
}

async fn read_links_and_routes(netlink: &mut Netlink, scope: Scope<'_>) -> Result<Mirror, Error> {
    let links = netlink.links().await?;
    let mut addresses = netlink.addresses(&links, Link::has_our_name).await?;
    let was_read = |own| addresses.iter().any(|address| address.ip() == own);
    if !scope.local.addresses.iter().copied().all(was_read) {
        // Ours may be on a busy link that was read only in part.
        addresses = netlink.addresses(&links, |_| true).await?;
    }
    let mut routes = netlink.routes(|route| scope.mirrors(route)).await?;
    routes.append(&mut netlink.our_local_routes().await?);
    Ok(Mirror::new(scope, links, addresses, routes))
}

async fn read_entries(netlink: &mut Netlink, scope: Scope<'_>, mirror: &mut Mirror) -> Result<(), Error> {
    let mut entries: Vec<Object> = Vec::new();
    let devices: Vec<(Device, u32)> = mirror.own_devices().map(|(device, link)| (device, link.index)).collect();
    for (device, link) in devices {
        match device {
            Device::Vxlan(family) => entries.append(&mut netlink.link_entries(family, link).await?),
            Device::Wireguard => match wireguard::read(link).await {
                Ok(interface) => mirror.wireguard = Some(WireguardMirror::new(interface)),
                // Anyone may ask for the routes, but only root for the keys.
                Err(error) if error.is(Errno::EPERM) => {}
                Err(error) => return Err(error),
            },
        }
    }
    mirror.add_entries(scope, entries);
    Ok(())
}
