//! A kernel that keeps its tables in memory, and refuses what a test tells it to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use nix::errno::Errno;
use tokio::sync::Notify;

use super::world::*;
use crate::base::ip::Family;
use crate::base::key::PublicKey;
use crate::base::sysctl::RpFilter;
use crate::netlink::wireguard::{Change, Interface};
use crate::netlink::{Address, Error, Event, Link, Links, Object, Route, Verb, Write};
use crate::network::{Kernel, Mirror, Outcomes, Scope, WireguardMirror};

#[derive(Default)]
pub struct Tables {
    pub links: Links,
    addresses: Vec<Address>,
    pub routes: Vec<Route>,
    entries: Vec<Object>,
    events: Vec<Event>,
    /// New routes to these destinations fail.
    pub refused_routes: BTreeMap<IpNet, Errno>,
    pub refuses_devices: Option<Errno>,
    pub refuses_dumps: Option<Errno>,
    /// Another program deletes this link just as the agent next makes WireGuard's.
    pub deleted_meanwhile: Option<u32>,
    /// How long a batch of writes takes.
    pub write_delay: Option<Duration>,
    pub dumps: usize,
    /// Every write that was asked for.
    pub attempts: Vec<Write>,
    pub wireguard: Option<WireguardMirror>,
    pub wireguard_changes: Vec<Change>,
    pub rp_filter: BTreeMap<String, RpFilter>,
    pub sysctls: BTreeMap<String, u32>,
}

#[derive(Clone)]
pub struct ScriptedKernel {
    pub tables: Rc<RefCell<Tables>>,
    unlogged_reason: Rc<Notify>,
}

fn refusal(errno: Errno) -> Error {
    std::io::Error::from(errno).into()
}

impl ScriptedKernel {
    /// With eth0 at 192.0.2.11/24, and nothing else.
    pub fn new() -> ScriptedKernel {
        let held = net("192.0.2.11/24");
        let tables = Tables {
            links: [(ETH0, link(ETH0, "eth0", ""))].into(),
            addresses: vec![address(ETH0, held)],
            routes: vec![subnet_route(held)],
            ..Tables::default()
        };
        ScriptedKernel { tables: Rc::new(RefCell::new(tables)), unlogged_reason: Rc::default() }
    }

    pub fn route(&self, cidr: &str) -> Option<Route> {
        self.tables.borrow().routes.iter().copied().find(|route| route.destination == net(cidr) && !route.is_fence())
    }

    /// As another program would.
    pub fn delete_route(&self, cidr: &str) {
        let route = self.route(cidr).unwrap();
        self.tables.borrow_mut().routes.retain(|other| *other != route);
        self.announce(Event::Changed(Verb::Removed, Object::Route(route)));
    }

    pub fn announce(&self, event: Event) {
        self.tables.borrow_mut().events.push(event);
        self.unlogged_reason.notify_one();
    }
}

impl Tables {
    pub fn delete_link(&mut self, link: u32) {
        self.links.remove(&link);
        self.routes.retain(|route| route.link != Some(link));
        self.addresses.retain(|address| address.link != link);
        if link == WIREGUARD {
            self.wireguard = None;
        }
    }

    fn write(&mut self, write: Write) -> Result<(), Error> {
        self.attempts.push(write);
        match write {
            Write::AddRoute(route) | Write::ReplaceRoute(route) => {
                if let Some(errno) = self.refused_routes.get(&route.destination) {
                    return Err(refusal(*errno));
                }
                self.routes.retain(|old| (old.destination, old.metric) != (route.destination, route.metric));
                self.routes.push(route);
            }
            Write::DeleteRoute(route) => self.routes.retain(|old| *old != route),
            Write::CreateVxlan { name, vxlan, mac, mtu } => {
                if let Some(errno) = self.refuses_devices {
                    return Err(refusal(errno));
                }
                let made =
                    Link { enabled: false, mtu, mac: Some(mac), vxlan: Some(vxlan), ..link(TUNNEL4, name, "vxlan") };
                self.links.insert(TUNNEL4, made);
            }
            Write::CreateWireguard { name, mtu } => {
                if let Some(errno) = self.refuses_devices {
                    return Err(refusal(errno));
                }
                self.links.insert(WIREGUARD, Link { enabled: false, mtu, ..link(WIREGUARD, name, "wireguard") });
                self.wireguard = Some(WireguardMirror::default());
                if let Some(link) = self.deleted_meanwhile.take() {
                    self.delete_link(link);
                }
            }
            Write::DeleteLink(link) => self.delete_link(link),
            Write::ConfigureLink { link, .. } => self.links.get_mut(&link).unwrap().enabled = true,
            Write::AddAddress { link, net } => self.addresses.push(address(link, net)),
            Write::SetNeighbour(entry) => self.entries.push(Object::Neighbour(entry)),
            Write::SetFdbEntry(entry) => self.entries.push(Object::FdbEntry(entry)),
            Write::DeleteNeighbour(entry) => self.entries.retain(|old| *old != Object::Neighbour(entry)),
            Write::DeleteFdbEntry(entry) => self.entries.retain(|old| *old != Object::FdbEntry(entry)),
            other => panic!("the script has no {other:?}"),
        }
        Ok(())
    }
}

impl Kernel for ScriptedKernel {
    fn has_net_admin(&self) -> bool {
        true
    }

    async fn dump(&mut self, scope: Scope<'_>) -> Result<Mirror, Error> {
        let mut tables = self.tables.borrow_mut();
        tables.dumps += 1;
        tables.events.clear();
        if let Some(errno) = tables.refuses_dumps {
            return Err(refusal(errno));
        }
        let mut mirror = Mirror::new(scope, tables.links.clone(), tables.addresses.clone(), tables.routes.clone());
        mirror.add_entries(scope, tables.entries.clone());
        mirror.wireguard = tables.wireguard.clone();
        Ok(mirror)
    }

    async fn apply<'a>(&mut self, writes: impl IntoIterator<Item = &'a Write>) -> Result<Outcomes, Error> {
        let delay = self.tables.borrow().write_delay;
        if let Some(delay) = delay {
            tokio::time::sleep(delay).await;
        }
        Ok(writes.into_iter().map(|write| self.tables.borrow_mut().write(*write)).collect())
    }

    async fn set_checksum_offload(&mut self, _: u32, _: bool) -> Result<bool, Error> {
        Ok(false)
    }

    async fn read_wireguard(&mut self, _: u32) -> Result<Interface, Error> {
        Ok(self.tables.borrow().wireguard.clone().ok_or(refusal(Errno::ENODEV))?.interface)
    }

    async fn change_wireguard(&mut self, _: u32, changes: &[Change]) -> Result<(), Error> {
        let mut tables = self.tables.borrow_mut();
        tables.wireguard_changes.extend_from_slice(changes);
        let device = tables.wireguard.as_mut().ok_or(refusal(Errno::ENODEV))?;
        for change in changes {
            device.note_write(change);
            if let Change::SetIdentity { key, port } = change {
                let interface = &mut device.interface;
                (interface.private_key, interface.port) = (Some(*key), *port);
                interface.public_key = Some(PublicKey(key.0.map(|byte| !byte)));
            }
        }
        Ok(())
    }

    fn rp_filter(&self, link: &str) -> Option<RpFilter> {
        Some(self.tables.borrow().rp_filter.get(link).copied().unwrap_or(RpFilter::Off))
    }

    fn set_rp_filter(&mut self, link: &str, value: RpFilter, _: &str) -> Result<(), String> {
        self.tables.borrow_mut().rp_filter.insert(link.to_owned(), value);
        Ok(())
    }

    fn raise_sysctl(&mut self, setting: &str, least: u32, _: &str) -> Result<(), String> {
        self.tables.borrow_mut().sysctls.entry(setting.to_owned()).and_modify(|value| *value = least.max(*value));
        Ok(())
    }

    async fn neighbour_limit(&mut self, _: Family) -> Result<u32, Error> {
        Ok(self.tables.borrow().sysctls.get("net/ipv4/neigh/default/gc_thresh3").copied().unwrap_or(1024))
    }

    async fn readable(&mut self) {
        self.unlogged_reason.notified().await;
    }

    fn drain(&mut self, on_event: impl FnMut(Event)) {
        let events = std::mem::take(&mut self.tables.borrow_mut().events);
        events.into_iter().for_each(on_event);
    }
}
