//! The only place that speaks netlink. It returns our own types. An interrupted dump is retried, and is an error
//! if it never completes.

pub mod conntrack;
mod containers;
mod decode;
mod encode;
mod filter;
mod generic;
mod monitor;
mod nftables;
pub mod offload;
mod pod_links;
mod policy;
mod rules;
mod socket;
mod types;
pub mod wireguard;

use std::collections::BTreeSet;
use std::net::IpAddr;

pub use containers::{Containers, RouteLookup};
pub use filter::Interest;
pub use monitor::{FirewallMonitor, Monitor, TraceMonitor};
#[cfg(fuzzing)]
pub use monitor::{events, trace_events};
pub use nftables::trace::{TraceEvent, TraceVerdict};
pub use nftables::{ElementChange, FirewallEvent, Nftables, TableCopy, TableId};
use nix::errno::Errno;
use nix::libc;
pub use pod_links::VethEnd;
pub use policy::{OwnAction, OwnRule};
#[cfg(fuzzing)]
pub use rules::decode as decode_rule;
pub use rules::{Action, Rule, is_standard_table};
pub use socket::Error;
use socket::{MANY_TRIES, Message, Request, Socket, pause_between_dumps};
pub use types::*;

use crate::base::ip::Family;

const FEW_TRIES: u32 = 3;
/// Few enough that their acknowledgements fit the socket's default buffer.
const BATCH: usize = 64;

pub struct Netlink {
    socket: Socket,
}

impl Netlink {
    pub fn open() -> Result<Netlink, Error> {
        Ok(Netlink { socket: Socket::open(libc::NETLINK_ROUTE)? })
    }

    /// Fills `found` with what `pick` keeps. After an error it holds whatever the last try saw.
    async fn dump_into<T>(
        &mut self,
        found: &mut Vec<T>,
        tries: u32,
        request: impl Fn() -> Request,
        mut pick: impl FnMut(Object) -> Option<T>,
    ) -> Result<(), Error> {
        for _ in 0..tries {
            found.clear();
            let mut decoded = Ok(());
            let outcome = self.socket.request(request(), |message| match decode::decode(message) {
                Ok(Some((Verb::Added | Verb::Replaced, object))) => found.extend(pick(object)),
                Ok(_) => {}
                Err(error) => decoded = Err(error),
            });
            match outcome.await {
                Err(Error::Interrupted) => pause_between_dumps().await,
                // A table that never had a route does not exist yet, and a link may just have gone.
                Err(error) if error.is(Errno::ENOENT) || error.is(Errno::ENODEV) => return Ok(()),
                outcome => return outcome.and(decoded),
            }
        }
        Err(Error::Interrupted)
    }

    async fn dump<T>(
        &mut self,
        request: impl Fn() -> Request,
        pick: impl FnMut(Object) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let mut found = Vec::new();
        self.dump_into(&mut found, MANY_TRIES, request, pick).await.map(|()| found)
    }

    pub async fn links(&mut self) -> Result<Links, Error> {
        let pick = |object| if let Object::Link(link) = object { Some((link.index, link)) } else { None };
        Ok(self.dump(encode::dump_links, pick).await?.into_iter().collect())
    }

    /// All addresses in the kernel's order. When they change too fast to be read at once, they are read link
    /// by link, and only a link for which `matters` is false may then be incomplete.
    pub async fn addresses(&mut self, links: &Links, matters: impl Fn(&Link) -> bool) -> Result<Vec<Address>, Error> {
        let (mut all, mut found) = (Vec::new(), Vec::new());
        for family in Family::BOTH {
            match self.dump_addresses(&mut found, FEW_TRIES, family, None).await {
                Err(Error::Interrupted) => {}
                Err(error) => return Err(error),
                Ok(()) => {
                    all.append(&mut found);
                    continue;
                }
            }
            for link in links.values() {
                let tries = if matters(link) { MANY_TRIES } else { 1 };
                match self.dump_addresses(&mut found, tries, family, Some(link.index)).await {
                    Err(Error::Interrupted) if !matters(link) => {}
                    outcome => outcome?,
                }
                all.append(&mut found);
            }
        }
        Ok(all)
    }

    async fn dump_addresses(
        &mut self,
        found: &mut Vec<Address>,
        tries: u32,
        family: Family,
        link: Option<u32>,
    ) -> Result<(), Error> {
        let pick = |object| match object {
            Object::Address(address) if Family::of(address.ip()) == family => Some(address),
            _ => None,
        };
        self.dump_into(found, tries, || encode::dump_addresses(family, link), pick).await
    }

    /// The routes of the main table that `keep` accepts. The rest, of which a router has a million, are never stored.
    pub async fn routes(&mut self, keep: impl FnMut(&Route) -> bool) -> Result<Vec<Route>, Error> {
        self.dump_routes(encode::dump_routes, keep).await
    }

    pub async fn our_local_routes(&mut self) -> Result<Vec<Route>, Error> {
        self.dump_routes(encode::dump_our_local_routes, Route::is_our_local).await
    }

    async fn dump_routes(
        &mut self,
        request: fn(Family) -> Request,
        mut keep: impl FnMut(&Route) -> bool,
    ) -> Result<Vec<Route>, Error> {
        let mut all = Vec::new();
        for family in Family::BOTH {
            // A kernel without IPv6 answers with the routes of the other families.
            let pick = |object| match object {
                Object::Route(route) if Family::of_net(route.destination) == family && keep(&route) => Some(route),
                _ => None,
            };
            all.append(&mut self.dump(|| request(family), pick).await?);
        }
        Ok(all)
    }

    /// The link and address of every neighbour entry, in whatever state.
    pub async fn neighbour_keys(&mut self) -> Result<BTreeSet<(u32, IpAddr)>, Error> {
        let mut keys = BTreeSet::new();
        for family in Family::BOTH {
            let pick = |message: Message<'_>| match decode::decode(message) {
                Ok(Some((_, Object::Neighbour(entry)))) => Some((entry.link, entry.address)),
                _ => None,
            };
            keys.extend(self.socket.collect(encode::dump_neighbours(family, None), pick).await?);
        }
        Ok(keys)
    }

    /// How many entries a family's neighbour table may hold. All network namespaces share it.
    pub async fn neighbour_limit(&mut self, family: Family) -> Result<u32, Error> {
        let pick = |message: Message<'_>| decode::neighbour_limit(message.payload);
        self.socket.collect(encode::dump_neighbour_table(family), pick).await?.first().copied().ok_or(Error::Garbled)
    }

    /// The neighbours and FDB entries of one link.
    pub async fn link_entries(&mut self, family: Family, link: u32) -> Result<Vec<Object>, Error> {
        let mut entries = self.dump(|| encode::dump_neighbours(family, Some(link)), Some).await?;
        entries.append(&mut self.dump(|| encode::dump_fdb(link), Some).await?);
        Ok(entries)
    }

    /// The route that the kernel would use for such a packet, as `ip route get` shows it, or `None` if it has none.
    pub async fn look_up(&mut self, query: RouteQuery) -> Result<Option<Route>, Error> {
        let mut found = None;
        let request = [encode::look_up(query)];
        self.socket.exchange(&request, |message| found = decode::route(message.payload)).await?;
        Ok(found)
    }

    /// Tries every write, in order, and returns the outcome of each.
    pub async fn apply<'a>(
        &mut self,
        writes: impl IntoIterator<Item = &'a Write>,
    ) -> Result<Vec<Result<(), Error>>, Error> {
        let (mut requests, mut outcomes) = (writes.into_iter().map(encode::write).peekable(), Vec::new());
        while requests.peek().is_some() {
            let batch: Vec<Request> = requests.by_ref().take(BATCH).collect();
            outcomes.append(&mut self.socket.exchange(&batch, |_| {}).await?);
            // The kernel answers at once, so thousands of writes would otherwise never let another task run.
            tokio::task::yield_now().await;
        }
        Ok(outcomes)
    }

    /// Identifies the events that our own writes cause.
    pub fn port(&self) -> u32 {
        self.socket.port
    }
}
