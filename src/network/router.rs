//! Carries out plans, and tracks which parts of the routing table need one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use nix::errno::Errno;

use super::kernel::{Impact, Kernel, Scope};
use super::ledger::{Digest, Ledger};
use super::plan::{self, EVERYWHERE, Plan, State};
use super::report::{Report, Reporter};
use super::roster::Roster;
use super::tunnel;
use super::view::View;
use crate::base::ip::{self, Family};
use crate::config::NetworkConfig;
use crate::health::{Health, Severity};
use crate::netlink::{self, Interest, Monitor, Netlink, RouteKind, Write, offload, tunnel_name};

/// Deleting, creating and configuring a device each take a step, and one more finds nothing to do.
const TUNNEL_STEPS: usize = 4;

pub struct Router {
    config: NetworkConfig,
    health: Rc<Health>,
    netlink: Netlink,
    pub monitor: Monitor,
    kernel: Kernel,
    pub ledger: Ledger,
    pub roster: Roster,
    pub scope: Scope,
    pub server: Vec<IpAddr>,
    pub confirmed: bool,
    pub complete: bool,
    has_node: bool,
    /// Whether the mirror must be read anew, and so everything planned.
    pub stale: bool,
    dirty: BTreeSet<IpNet>,
    tunnels_needed: BTreeSet<Family>,
    /// A local fault, which lasts until a full pass meets none.
    fault: Option<String>,
    /// Whether a write has failed since the last full pass that met no failure.
    pub failing: bool,
    /// Whether that failure has happened only once, and so has not been reported.
    pub first_failure: bool,
}

impl Router {
    pub fn open(config: NetworkConfig, has_node: bool, health: Rc<Health>) -> Result<Router, netlink::Error> {
        let eager = tunnel::is_always_needed(&config);
        Ok(Router {
            scope: Scope { cluster_cidrs: config.cluster_cidrs.clone(), ..Scope::default() },
            monitor: Monitor::open(&Interest { routes_into: config.cluster_cidrs.clone(), ..Interest::default() })?,
            netlink: Netlink::open()?,
            config,
            health,
            kernel: Kernel::default(),
            ledger: Ledger::default(),
            roster: Roster::default(),
            server: Vec::new(),
            confirmed: false,
            complete: false,
            has_node,
            stale: true,
            dirty: BTreeSet::new(),
            tunnels_needed: Family::BOTH.into_iter().filter(|_| eager).collect(),
            fault: None,
            failing: false,
            first_failure: false,
        })
    }

    fn view(&self) -> View<'_> {
        let Router { config, roster, kernel, server, has_node, confirmed, complete, .. } = self;
        View { config, roster, kernel, server, has_node: *has_node, confirmed: *confirmed, complete: *complete }
    }

    pub fn touch(&mut self, nets: impl IntoIterator<Item = IpNet>) {
        self.dirty.extend(nets);
    }

    pub fn has_work(&self) -> bool {
        self.stale || !self.dirty.is_empty()
    }

    pub fn absorb_events(&mut self) {
        let Router { monitor, kernel, roster, scope, stale, dirty, .. } = self;
        monitor.drain(|event| match kernel.absorb(event) {
            Impact::None => {}
            Impact::Destination(net) => dirty.extend([net]),
            Impact::Connected(net) if scope.addresses.iter().any(|own| net.contains(own)) => *stale = true,
            Impact::Connected(net) if roster.addresses.within(net).next().is_some() => dirty.extend(EVERYWHERE),
            Impact::Connected(net) => {
                dirty.extend(scope.cluster_cidrs.iter().any(|range| ip::overlap(*range, net)).then_some(net))
            }
            Impact::Everything => dirty.extend(EVERYWHERE),
            Impact::Unknown => *stale = true,
        });
    }

    /// Brings the kernel in line. `repairing` says that nothing we want has changed, so that any write undoes
    /// someone else's change.
    pub async fn converge(&mut self, repairing: bool) {
        let mut pass = Pass { repairing, retry: self.failing, fault: None, failed: false, log: Digest::default() };
        let mut full = self.stale;
        loop {
            match self.step(&mut pass).await {
                Ok(()) if self.stale => full = true,
                Ok(()) => break,
                Err(error) => break pass.fail(format!("cannot read or write the routing table: {error}")),
            }
        }
        if full {
            (self.fault, self.failing) = (None, false);
        }
        self.failing |= pass.failed;
        self.first_failure = pass.failed && !pass.retry;
        // A first failure is most often a race with someone else's change, which the retry settles.
        self.fault = pass.fault.filter(|_| pass.retry).or(self.fault.take());
    }

    /// Leaves `stale` set if it found that a tunnel must be made first.
    async fn step(&mut self, pass: &mut Pass) -> Result<(), netlink::Error> {
        if std::mem::take(&mut self.stale) {
            self.survey().await?;
            for family in Family::BOTH {
                self.tend_tunnel(family, pass).await?;
            }
            self.dirty.extend(EVERYWHERE);
        }
        let dirty = std::mem::take(&mut self.dirty);
        let regions: BTreeSet<IpNet> = dirty.into_iter().map(|net| plan::region(&self.view(), net)).collect();
        let mut last: Option<IpNet> = None;
        for region in regions {
            if last.is_some_and(|last| last.contains(&region)) {
                continue;
            }
            last = Some(region);
            let plan = plan::plan(&self.view(), region);
            tracing::debug!("planned {region}: {} peers, {} writes", plan.verdicts.len(), plan.writes.len());
            let family = Family::of_net(region);
            if plan.needs_tunnel && self.tunnels_needed.insert(family) && tunnel::ready(&self.view(), family).is_none()
            {
                self.stale = true;
                return Ok(());
            }
            if region.prefix_len() == 0 && !plan.needs_tunnel && !tunnel::is_always_needed(&self.config) {
                self.tunnels_needed.remove(&family);
            }
            self.carry_out(region, plan, pass).await?;
        }
        Ok(())
    }

    async fn survey(&mut self) -> Result<(), netlink::Error> {
        self.monitor.drain(drop);
        self.kernel.scope = self.scope.clone();
        let (routes_into, except_from) = (self.config.cluster_cidrs.clone(), Some(self.netlink.port()));
        let subscribe =
            |entries_of| self.monitor.narrow(&Interest { routes_into, entries_of, except_from, ..Interest::default() });
        self.kernel = Kernel::read(&mut self.netlink, self.scope.clone(), subscribe).await?;
        Ok(())
    }

    async fn tend_tunnel(&mut self, family: Family, pass: &mut Pass) -> Result<(), netlink::Error> {
        let name = tunnel_name(family);
        for _ in 0..TUNNEL_STEPS {
            let writes = match tunnel::plan(&self.view(), family, self.tunnels_needed.contains(&family)) {
                Ok(writes) if writes.is_empty() => {
                    self.set_offload(family).await;
                    return Ok(());
                }
                Ok(writes) => writes,
                Err(obstacle) => {
                    pass.fail(obstacle);
                    return Ok(());
                }
            };
            let outcomes = self.netlink.apply(&writes).await?;
            for (write, outcome) in writes.iter().zip(&outcomes) {
                match outcome {
                    Ok(()) => self.count(pass, || Some(format!("{name}: {}", tunnel::describe(write)))),
                    Err(error) => {
                        pass.fail(format!("cannot set up the tunnel {name}: {error}{}", tunnel::remedy(error)))
                    }
                }
            }
            if outcomes.iter().any(Result::is_ok) {
                self.survey().await?;
            }
            if outcomes.iter().any(Result::is_err) {
                return Ok(());
            }
        }
        pass.fail(format!("another program keeps changing {name}; tell it to leave the device alone"));
        Ok(())
    }

    async fn set_offload(&self, family: Family) {
        let Some(tunnel) = tunnel::ready(&self.view(), family) else { return };
        let (name, wanted) = (tunnel_name(family), self.config.checksum_offload);
        match offload::set_checksum_offload(tunnel.link, wanted).await {
            // It is on by default, so a kernel that cannot be asked needs no telling.
            Err(error) if !wanted => {
                let message =
                    format!("cannot switch off checksum offload on {name}: {error}; this needs Linux 5.6 or later");
                self.health.raise(name, Severity::Warning, message);
            }
            outcome => {
                self.health.clear(name);
                if outcome == Ok(true) {
                    tracing::info!("{name}: switched checksum offload {}", if wanted { "on" } else { "off" });
                }
            }
        }
    }

    async fn carry_out(&mut self, region: IpNet, mut plan: Plan, pass: &mut Pass) -> Result<(), netlink::Error> {
        let outcomes = self.netlink.apply(plan.writes.iter().map(|(_, write)| write)).await?;
        let mut refused = BTreeMap::new();
        for ((cidr, write), outcome) in plan.writes.into_iter().zip(outcomes) {
            match (outcome, cidr) {
                (Ok(()), _) => {
                    self.count(pass, || self.describe_route_write(&write));
                    self.kernel.record(write);
                }
                (Err(error), cidr)
                    if error.is(Errno::EPERM) || cidr.is_some_and(|cidr| self.scope.pod_cidrs.contains(&cidr)) =>
                {
                    pass.fail(format!("cannot install routes: {error}"));
                }
                (Err(error), cidr) => {
                    pass.failed = true;
                    refused.extend(cidr.filter(|_| pass.retry).map(|cidr| (cidr, error)));
                }
            }
        }
        for verdict in plan.verdicts.iter_mut().filter(|verdict| verdict.wanted.is_some()) {
            if let Some(error) = refused.get(&verdict.pod_cidr) {
                (verdict.state, verdict.problem) =
                    (State::Failed, Some(format!("the kernel refuses its route: {error}")));
            }
        }
        self.ledger.replace(region, plan.verdicts, &mut pass.log);
        Ok(())
    }

    fn count(&self, pass: &mut Pass, line: impl FnOnce() -> Option<String>) {
        let why = if pass.repairing { ", after an outside change" } else { "" };
        self.health.metrics.repairs.inc_by(pass.repairing.into());
        if let Some(line) = line() {
            pass.log.info(|| line + why);
        }
    }

    fn describe_route_write(&self, write: &Write) -> Option<String> {
        let (verb, route) = match write {
            Write::AddRoute(route) => ("added", route),
            Write::ReplaceRoute(route) => ("replaced", route),
            Write::DeleteRoute(route) => ("removed", route),
            _ => return None,
        };
        let cidr = route.destination;
        let claimant = self.roster.claims.at(cidr).iter().min_by_key(|peer| peer.rank());
        let whose = match (claimant, self.ledger.holder(cidr)) {
            _ if self.scope.pod_cidrs.contains(&cidr) => "this Node's own pod CIDR".to_owned(),
            _ if route.kind == RouteKind::Unreachable => "no longer this Node's pod CIDR".to_owned(),
            (Some(peer), _) if verb != "removed" => format!("the pod CIDR of Node {}", peer.name),
            (Some(peer), _) => format!("not the way to Node {}", peer.name),
            (None, Some(node)) => format!("no longer the pod CIDR of Node {node}"),
            (None, None) => "no Node's pod CIDR".to_owned(),
        };
        Some(format!("{verb} route {cidr} {}: {whose}", self.kernel.describe(route)))
    }

    pub fn report(&self, reporter: &mut Reporter) -> Report {
        reporter.report(&self.view(), self.fault.clone())
    }
}

struct Pass {
    repairing: bool,
    /// Whether the pass before this one failed too.
    retry: bool,
    failed: bool,
    fault: Option<String>,
    log: Digest,
}

impl Pass {
    fn fail(&mut self, fault: String) {
        self.failed = true;
        self.fault.get_or_insert(fault);
    }
}
