//! Wanted against installed, for the commands that explain. It plans as the service does, and writes nothing.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use serde::Serialize;

use super::kernel::{Kernel, Scope};
use super::peer::Peer;
use super::plan::{self, EVERYWHERE, State, Verdict};
use super::report::{Report, Reporter};
use super::roster::Roster;
use super::view::View;
use crate::base::text::join;
use crate::config::{NetworkConfig, Routing};
use crate::netlink::{self, Netlink, Route};

#[derive(Debug, Serialize)]
pub struct Row {
    pub node: Option<String>,
    #[serde(rename = "podCIDR")]
    pub pod_cidr: Option<IpNet>,
    /// A peer's state, or `own` or `stale`.
    pub state: &'static str,
    pub wanted: Option<String>,
    pub installed: Option<String>,
    /// Empty when all is as it should be.
    pub reason: String,
}

impl Row {
    /// Whether another tool's tunnel rightly still carries this range.
    pub fn awaits_adoption(&self) -> bool {
        self.reason.ends_with(plan::AWAITS_ADOPTION)
    }
}

#[derive(Debug, Serialize)]
pub struct Inspection {
    pub peers: Vec<Row>,
}

/// `name` is absent in routes-only mode. `addresses` stand in until our own Node has some.
pub async fn inspect(
    config: &NetworkConfig,
    name: Option<&str>,
    nodes: Vec<Peer>,
    addresses: Vec<IpAddr>,
    server: &[IpAddr],
) -> Result<Inspection, netlink::Error> {
    let (own, peers): (Vec<Peer>, Vec<Peer>) = nodes.into_iter().partition(|node| Some(&*node.name) == name);
    let published = own.first().map(|own| own.addresses.to_vec()).filter(|published| !published.is_empty());
    let scope = Scope {
        cluster_cidrs: config.cluster_cidrs.clone(),
        pod_cidrs: own.first().map(|own| own.pod_cidrs.to_vec()).unwrap_or_default(),
        addresses: published.unwrap_or(addresses),
    };
    let kernel = Kernel::read(&mut Netlink::open()?, scope, |_| Ok(())).await?;
    let roster = Roster::new(peers.into_iter().filter(|_| config.routing != Routing::Off).map(Rc::new));
    let view = View {
        config,
        roster: &roster,
        kernel: &kernel,
        server,
        has_node: name.is_some(),
        confirmed: true,
        complete: true,
    };
    Ok(Inspection { peers: rows(&view, name) })
}

/// The report that a Node is registered with, before it has a pod CIDR or knows a peer.
pub async fn first_report(config: &NetworkConfig, addresses: Vec<IpAddr>) -> Result<Report, netlink::Error> {
    let scope = Scope { cluster_cidrs: config.cluster_cidrs.clone(), pod_cidrs: Vec::new(), addresses };
    let kernel = Kernel::read(&mut Netlink::open()?, scope, |_| Ok(())).await?;
    let view = View {
        config,
        roster: &Roster::default(),
        kernel: &kernel,
        server: &[],
        has_node: true,
        confirmed: true,
        complete: false,
    };
    Ok(Reporter::default().report(&view, None))
}

fn rows(view: &View<'_>, name: Option<&str>) -> Vec<Row> {
    let kernel = view.kernel;
    let plans = EVERYWHERE.map(|region| plan::plan(view, region));
    let pending: BTreeSet<IpNet> = plans.iter().flat_map(|plan| &plan.writes).filter_map(|(cidr, _)| *cidr).collect();
    let row = |node: Option<&str>, cidr: IpNet, state, wanted: Option<Route>, problem: Option<String>| {
        let installed = join(kernel.routes.at(cidr).iter().map(|route| kernel.describe(route)), ", ");
        let difference = match wanted {
            _ if !pending.contains(&cidr) => "",
            Some(wanted) if kernel.routes.at(cidr).contains(&wanted) => "a tunnel entry or a second route differs",
            _ if installed.is_empty() => "not installed; is the service running?",
            _ => "the installed route differs; is the service running?",
        };
        Row {
            node: node.map(str::to_owned),
            pod_cidr: Some(cidr),
            state,
            wanted: wanted.map(|route| kernel.describe(&route)),
            installed: Some(installed).filter(|installed| !installed.is_empty()),
            reason: problem.unwrap_or_else(|| difference.to_owned()),
        }
    };
    let mut rows = Vec::new();
    for cidr in &kernel.scope.pod_cidrs {
        let problem = view.misplaced(*cidr);
        rows.push(row(name, *cidr, "own", problem.is_none().then(|| plan::own_route(*cidr)), problem));
    }
    let mut verdicts: Vec<Verdict> = plans.into_iter().flat_map(|plan| plan.verdicts).collect();
    verdicts.sort_by(|a, b| (&a.node, a.pod_cidr).cmp(&(&b.node, b.pod_cidr)));
    rows.extend(verdicts.into_iter().map(|v| row(Some(&v.node), v.pod_cidr, v.state.name(), v.wanted, v.problem)));
    rows.extend(view.roster.peers().filter(|peer| peer.pod_cidrs.is_empty()).map(|peer| Row {
        node: Some(peer.name.to_string()),
        pod_cidr: None,
        state: State::Waiting.name(),
        wanted: None,
        installed: None,
        reason: "the Node has no pod CIDR".to_owned(),
    }));
    let shown: BTreeSet<IpNet> = rows.iter().filter_map(|row| row.pod_cidr).collect();
    let stale = pending.difference(&shown);
    rows.extend(
        stale
            .map(|cidr| row(None, *cidr, "stale", None, Some("no Node has this range; the service removes it".into()))),
    );
    rows
}
