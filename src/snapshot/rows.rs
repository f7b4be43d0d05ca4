//! Each pod CIDR's wanted route beside the installed one, as `routes` prints them. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::SocketAddr;
use std::rc::Rc;

use ipnet::IpNet;
use serde::{Serialize, Serializer};

use crate::base::prefix_map::EVERYWHERE;
use crate::base::text::join;
use crate::netlink::Route;
use crate::netlink::wireguard::Handshake;
use crate::network::View;
use crate::peers::Peer;
use crate::routing;
use crate::routing::{Reason, RouteVerdict, State};
use crate::wireguard::{self, PlaintextCause};

#[derive(Debug, Serialize)]
pub struct Row {
    pub node: Option<String>,
    #[serde(rename = "podCIDR")]
    pub pod_cidr: Option<IpNet>,
    pub state: RowState,
    pub wanted: Option<String>,
    pub installed: Option<String>,
    /// Absent when all is as it should be.
    #[serde(serialize_with = "as_text")]
    pub reason: Option<Remark>,
    /// These two are absent unless it is encrypted, and the caller may read the device.
    pub endpoint: Option<SocketAddr>,
    pub handshake: Option<Handshake>,
    /// Why it is not encrypted, on a host that encrypts.
    #[serde(rename = "unencrypted", serialize_with = "as_text")]
    pub exposure: Option<PlaintextCause>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowState {
    Own,
    Peer(State),
    Stale,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Remark {
    #[error(transparent)]
    Planned(Reason),
    #[error("{0}")]
    Refused(String),
    #[error("the Node has no pod CIDR")]
    NoPodCidr,
    #[error("not installed; is the service running?")]
    NotInstalled,
    #[error("the installed route differs; is the service running?")]
    RouteDiffers,
    #[error("a tunnel entry or a second route differs")]
    RestDiffers,
    #[error("the local route that answers probes differs; is the service running?")]
    NoResponder,
    #[error("no Node has this range; the service removes it")]
    Unclaimed,
    #[error("it announces the same key as Node {0}, so one of the two is cut off; replace the key on both")]
    SharesKey(Rc<str>),
}

impl RowState {
    pub fn name(self) -> &'static str {
        match self {
            RowState::Own => "own",
            RowState::Peer(state) => state.name(),
            RowState::Stale => "stale",
        }
    }
}

impl Serialize for RowState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

fn as_text<S: Serializer>(remark: &Option<impl Display>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&join(remark, ""))
}

/// `refused` are the routes that the service could not install, with the kernel's errors.
pub fn rows(view: View<'_>, refused: &[(IpNet, String)]) -> Vec<Row> {
    let mut verdicts: Vec<RouteVerdict> = Vec::new();
    let mut table = Table { view, differing: BTreeSet::new(), rows: Vec::new() };
    for region in EVERYWHERE {
        let plan = routing::plan(&view, region);
        table.differing.extend(plan.steps.iter().filter_map(|step| step.destination));
        verdicts.extend(plan.verdicts);
    }
    verdicts.sort_by(|a, b| (&a.node, a.pod_cidr).cmp(&(&b.node, b.pod_cidr)));

    for cidr in view.local.pod_cidrs.iter().copied() {
        table.add_own(cidr);
    }
    for verdict in verdicts {
        table.add_peer(verdict);
    }
    for peer in view.peers.all().filter(|peer| peer.pod_cidrs.is_empty()) {
        table.add_without_range(peer);
    }
    table.add_stale();
    let refused: BTreeMap<IpNet, &String> = refused.iter().map(|(cidr, why)| (*cidr, why)).collect();
    for row in table.rows.iter_mut().filter(|row| row.wanted.is_some() && row.reason.is_some()) {
        if let Some(why) = row.pod_cidr.and_then(|cidr| refused.get(&cidr)) {
            (row.state, row.reason) = (RowState::Peer(State::Failed), Some(Remark::Refused(why.to_string())));
        }
    }
    table.rows
}

struct Table<'a> {
    view: View<'a>,
    /// The destinations for which the service would write something.
    differing: BTreeSet<IpNet>,
    rows: Vec<Row>,
}

impl Table<'_> {
    fn add(&mut self, node: Option<&str>, cidr: IpNet, state: RowState, wanted: Option<Route>, remark: Option<Remark>) {
        self.rows.push(self.row(node, cidr, state, wanted, remark));
    }

    fn add_peer(&mut self, verdict: RouteVerdict) {
        let RouteVerdict { node, pod_cidr, state, wanted, reason, exposure } = verdict;
        let view = &self.view;
        let mut row = self.row(Some(&node), pod_cidr, RowState::Peer(state), wanted, reason.map(Remark::Planned));
        row.exposure = exposure;
        if let Some(peer) = view.peers.get(&node).filter(|_| state == State::Encrypted) {
            let entry = wireguard::entry_of(view, peer);
            row.endpoint = entry.and_then(|entry| entry.endpoint);
            row.handshake = entry.map(|entry| entry.handshake);
            if view.kernel.wireguard.is_some() && !entry.is_some_and(|entry| entry.allowed.contains(&pod_cidr)) {
                row.reason.get_or_insert(Remark::RestDiffers);
            }
            row.reason = row.reason.or(view.peers.sharing_key_with(peer).map(Remark::SharesKey));
        }
        self.rows.push(row);
    }

    fn row(
        &self,
        node: Option<&str>,
        cidr: IpNet,
        state: RowState,
        wanted: Option<Route>,
        remark: Option<Remark>,
    ) -> Row {
        let kernel = self.view.kernel;
        let installed = kernel.routes.at(cidr);
        let described = join(installed.iter().map(|route| kernel.describe(route)), ", ");
        Row {
            node: node.map(str::to_owned),
            pod_cidr: Some(cidr),
            state,
            wanted: wanted.map(|route| kernel.describe(&route)),
            installed: if installed.is_empty() { None } else { Some(described) },
            reason: remark.or(self.difference(cidr, wanted)),
            endpoint: None,
            handshake: None,
            exposure: None,
        }
    }

    fn difference(&self, cidr: IpNet, wanted: Option<Route>) -> Option<Remark> {
        let installed = self.view.kernel.routes.at(cidr);
        if !self.differing.contains(&cidr) {
            None
        } else if wanted.is_some_and(|wanted| installed.contains(&wanted)) {
            Some(Remark::RestDiffers)
        } else if installed.is_empty() {
            Some(Remark::NotInstalled)
        } else {
            Some(Remark::RouteDiffers)
        }
    }

    fn add_own(&mut self, cidr: IpNet) {
        let name = self.view.local.name.as_deref();
        if let Some(why) = self.view.misplaced(cidr) {
            self.add(name, cidr, RowState::Own, None, Some(Remark::Planned(Reason::UnusableCidr(why))));
            return;
        }
        // The route that answers probes has no row of its own.
        let responder_differs = routing::responder_route(cidr).is_some_and(|it| self.differing.remove(&it.destination));
        let remark =
            if responder_differs && !self.differing.contains(&cidr) { Some(Remark::NoResponder) } else { None };
        self.add(name, cidr, RowState::Own, Some(routing::own_route(cidr)), remark);
    }

    fn add_without_range(&mut self, peer: &Peer) {
        self.rows.push(Row {
            node: Some(peer.name.to_string()),
            pod_cidr: None,
            state: RowState::Peer(State::Waiting),
            wanted: None,
            installed: None,
            reason: Some(Remark::NoPodCidr),
            endpoint: None,
            handshake: None,
            exposure: None,
        });
    }

    fn add_stale(&mut self) {
        let shown: BTreeSet<IpNet> = self.rows.iter().filter_map(|row| row.pod_cidr).collect();
        for cidr in &self.differing - &shown {
            self.add(None, cidr, RowState::Stale, None, Some(Remark::Unclaimed));
        }
    }
}
