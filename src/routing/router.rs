//! Carries out plans, and owns all that is known of what is installed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ipnet::IpNet;
use nix::errno::Errno;
use tokio::time::Instant;

use super::devices::DeviceSetup;
use super::fault::Fault;
use super::log::{PassLog, Purpose};
use super::neighbours::NeighbourLimits;
use super::path::{self, Reason};
use super::pending::{Cause, Pending};
use super::plan::{Plan, Step, plan};
use super::retry::{Refusals, Retry};
use super::status::{State, Statuses};
use super::transport;
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::base::prefix_map::EVERYWHERE;
use crate::health::{Health, Severity};
use crate::netlink::{self, Write};
use crate::network::{Desired, Kernel, Mirror, Outcomes, View};
use crate::wireguard::peers::WireguardPeers;
use crate::wireguard::{self, ReversePath};

/// The board's entry while a pass over all peers adds routes, as after the uplink was down. The task clears it.
pub const MISSING_ROUTES: &str = "missing routes";

pub struct Router<K> {
    kernel: K,
    mirror: Mirror,
    pending: Pending,
    statuses: Statuses,
    /// The devices that some peer's path leads through.
    used_devices: BTreeSet<Device>,
    /// A peer's refused route is tried again by itself, from the mirror.
    refusals: Refusals,
    /// A fault of this host is tried again with a resync, and ends when a resync succeeds.
    fault: Option<Retry<Fault>>,
    wireguard: WireguardPeers,
    reverse_path: ReversePath,
    neighbour_limits: NeighbourLimits,
    /// The pod CIDRs that plans have left on their old path. The task takes them.
    pub held_moves: Vec<IpNet>,
}

/// One call of [`Router::converge`].
struct Pass<'a> {
    desired: &'a Desired,
    health: &'a Health,
    log: PassLog<'a>,
    purpose: Purpose,
    /// If only a poll of the WireGuard device caused the pass, its changes are repairs.
    wireguard_purpose: Purpose,
    resynced: bool,
    fault: Option<Fault>,
}

impl Pass<'_> {
    /// Keeps the first fault, but any other replaces one of WireGuard, which leaves the plain routes working.
    fn note(&mut self, fault: Fault) {
        if self.fault.as_ref().is_none_or(|first| first.is_of_wireguard() && !fault.is_of_wireguard()) {
            self.fault = Some(fault);
        }
    }
}

impl<K: Kernel> Router<K> {
    pub fn new(kernel: K, state_dir: &Path) -> Router<K> {
        Router {
            kernel,
            mirror: Mirror::default(),
            pending: Pending::Resync(Cause::DesiredState),
            statuses: Statuses::default(),
            used_devices: BTreeSet::new(),
            refusals: Refusals::default(),
            fault: None,
            wireguard: WireguardPeers::default(),
            reverse_path: ReversePath::new(state_dir),
            neighbour_limits: NeighbourLimits::default(),
            held_moves: Vec::new(),
        }
    }

    /// Takes over what an earlier run has left half done.
    pub async fn resume(&mut self, desired: &Desired) {
        self.reverse_path.resume(&View::new(desired, &self.mirror)).await;
    }

    pub fn mirror(&self) -> &Mirror {
        &self.mirror
    }

    pub fn statuses(&self) -> &Statuses {
        &self.statuses
    }

    /// Why a pass is due, if one is.
    pub fn pending(&self) -> Option<Cause> {
        self.pending.cause()
    }

    pub fn fault(&self) -> Option<Fault> {
        if !self.kernel.has_net_admin() {
            return Some(Fault::RoutesRefused(std::io::Error::from(Errno::EPERM).into()));
        }
        self.fault.as_ref()?.reported_error().cloned()
    }

    /// Whether something has failed just once, so that it is neither in place nor reported.
    pub fn is_undecided(&self) -> bool {
        matches!(self.fault, Some(Retry::First { .. }))
            || self.refusals.all().any(|(_, retry)| matches!(retry, Retry::First { .. }))
    }

    pub fn peers_changed(&mut self, ranges: impl IntoIterator<Item = IpNet>) {
        for range in ranges {
            self.pending.add_range(Cause::DesiredState, range);
        }
    }

    pub fn request_resync(&mut self, cause: Cause) {
        self.pending.add_resync(cause);
    }

    pub fn next_retry(&self) -> Option<Instant> {
        let refusals = self.refusals.all().map(|(_, retry)| retry.due());
        refusals.chain(self.fault.as_ref().map(Retry::due)).chain(self.next_wireguard_timer()).min()
    }

    fn next_wireguard_timer(&self) -> Option<Instant> {
        self.wireguard.next_reading().into_iter().chain(self.reverse_path.restore_at()).min()
    }

    pub fn request_due_retries(&mut self, now: Instant) {
        if self.fault.as_ref().is_some_and(|retry| retry.due() <= now) {
            self.pending.add_resync(Cause::Retry);
        }
        if self.next_wireguard_timer().is_some_and(|due| due <= now) {
            self.pending.add_empty_pass();
        }
        for (destination, retry) in self.refusals.all() {
            if retry.due() <= now {
                self.pending.add_range(Cause::Retry, destination);
            }
        }
    }

    /// Returns when there may be events to absorb.
    pub async fn readable(&mut self) {
        self.kernel.readable().await;
    }

    pub fn read_events(&mut self, desired: &Desired) {
        let Router { kernel, mirror, pending, .. } = self;
        kernel.drain(|event| pending.add_impact(mirror.note_event(desired.scope(), event), desired));
    }

    /// Does all that is pending.
    pub async fn converge(&mut self, desired: &Desired, health: &Health) {
        let purpose = match self.pending {
            // This may be what a fault has held back until now.
            Pending::Resync(_) if self.fault.is_some() => Purpose::Install,
            Pending::Resync(Cause::Drift) | Pending::Ranges(Cause::Drift, _) => Purpose::Repair,
            _ => Purpose::Install,
        };
        let mut pass = Pass {
            desired,
            health,
            log: PassLog::new(health),
            purpose,
            wireguard_purpose: purpose,
            resynced: false,
            fault: None,
        };
        if let Err(error) = self.work(&mut pass).await {
            pass.note(Fault::Netlink(error));
            // The resync after the fault redoes this work. Until then its timers would be due all the time.
            self.refusals = Refusals::default();
            self.wireguard.pause();
        }
        self.reverse_path.restore_if_due(&mut self.kernel, &View::new(desired, &self.mirror), health).await;
        // The guard needs it as soon as the WireGuard device exists, and making that causes a pass.
        wireguard::guard::keep_src_valid_mark(&mut self.kernel, &desired.config, health);
        pass.log.close();
        match pass.fault {
            Some(fault) => self.fault = Some(Retry::after(self.fault.as_ref(), fault, Instant::now())),
            None if pass.resynced => self.fault = None,
            None => {}
        }
    }

    async fn work(&mut self, pass: &mut Pass<'_>) -> Result<(), netlink::Error> {
        if self.wireguard.next_reading().is_some_and(|due| due <= Instant::now()) {
            self.read_wireguard(pass).await?;
        }
        loop {
            let ranges = match std::mem::take(&mut self.pending) {
                Pending::Nothing => {
                    let view = View::new(pass.desired, &self.mirror);
                    self.neighbour_limits.keep(&mut self.kernel, &view, pass.resynced, pass.health).await;
                    self.converge_wireguard(pass).await;
                    return Ok(());
                }
                Pending::Ranges(_, ranges) => ranges,
                Pending::Resync(_) => {
                    self.resync(pass).await?;
                    BTreeSet::from(EVERYWHERE)
                }
            };
            for region in regions(&View::new(pass.desired, &self.mirror), ranges) {
                let mut plan = plan(&View::new(pass.desired, &self.mirror), region);
                tracing::debug!("planned {region}: {} peers, {} writes", plan.verdicts.len(), plan.steps.len());
                if self.must_make_device(pass.desired, region, &plan) {
                    self.pending.add_resync(Cause::DesiredState);
                    break;
                }
                let view = View::new(pass.desired, &self.mirror);
                self.reverse_path.loosen(&mut self.kernel, &view, &plan.changeover_links, pass.health).await;
                self.reverse_path.loosen_for_move(&mut self.kernel, &view, &plan.moving_links, pass.health).await;
                self.held_moves.append(&mut plan.held_moves);
                let is_missing = |step: &Step| matches!(step.write, Write::AddRoute(_));
                if region.prefix_len() == 0 && plan.steps.iter().any(is_missing) {
                    pass.health.raise(MISSING_ROUTES, Severity::Starting, "installing routes");
                }
                let outcomes = self.apply(&mut plan.steps).await?;
                self.note_outcomes(region, plan, outcomes, pass);
                self.wireguard.note_region(&View::new(pass.desired, &self.mirror), region);
            }
        }
    }

    /// Makes the removals last, and leaves out that of a route whose successor was refused. `steps` are then those
    /// that were tried.
    async fn apply(&mut self, steps: &mut Vec<Step>) -> Result<Outcomes, netlink::Error> {
        let is_removal = |step: &mut Step| {
            matches!(step.write, Write::DeleteRoute(_) | Write::DeleteNeighbour(_) | Write::DeleteFdbEntry(_))
        };
        let mut removals: Vec<Step> = steps.extract_if(.., is_removal).collect();
        let mut outcomes = self.kernel.apply(steps.iter().map(|step| &step.write)).await?;
        let refused = steps.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_err());
        let refused: BTreeSet<IpNet> = refused.filter_map(|(step, _)| step.destination).collect();
        removals.retain(|step| step.destination.is_none_or(|destination| !refused.contains(&destination)));
        outcomes.extend(self.kernel.apply(removals.iter().map(|step| &step.write)).await?);
        steps.append(&mut removals);
        Ok(outcomes)
    }

    async fn read_wireguard(&mut self, pass: &mut Pass<'_>) -> Result<(), netlink::Error> {
        wireguard::peers::read_device(&mut self.kernel, &mut self.mirror).await?;
        if self.pending.cause() == Some(Cause::Retry) && self.fault.is_none() {
            pass.wireguard_purpose = Purpose::Repair;
        }
        self.note_wireguard_reading(pass);
        let view = View::new(pass.desired, &self.mirror);
        if wireguard::may_delete_device(&view) && self.fault.is_none() {
            self.pending.add_resync(Cause::DesiredState);
        } else if wireguard::identity_change(&view).is_some() && self.fault.is_none() {
            self.pending.add_resync(Cause::Drift);
        }
        Ok(())
    }

    fn note_wireguard_reading(&mut self, pass: &Pass<'_>) {
        if self.mirror.wireguard.is_some() {
            self.reverse_path.keep_loose(&mut self.kernel, pass.health);
        }
        let view = View::new(pass.desired, &self.mirror);
        let newly_connected = self.wireguard.note_reading(&view, &self.statuses, Instant::now());
        self.wireguard.publish(&view, pass.health);
        self.peers_changed(newly_connected);
    }

    /// This can follow the routes, as the device drops packets for which it has no peer.
    async fn converge_wireguard(&mut self, pass: &mut Pass<'_>) {
        match self.wireguard.converge(&mut self.kernel, pass.desired, &mut self.mirror, &self.statuses).await {
            Ok(changes) => {
                let view = View::new(pass.desired, &self.mirror);
                changes.iter().for_each(|change| pass.log.wireguard_changed(&view, change, pass.wireguard_purpose));
            }
            Err(error) => pass.note(Fault::DeviceRefused { device: Device::Wireguard, error }),
        }
    }

    async fn resync(&mut self, pass: &mut Pass<'_>) -> Result<(), netlink::Error> {
        let Pass { desired, health, purpose, .. } = *pass;
        self.mirror = self.kernel.dump(desired.scope()).await?;
        pass.resynced = true;
        let mut setup = DeviceSetup { kernel: &mut self.kernel, mirror: &mut self.mirror, desired, health, purpose };
        let mut settled: Vec<(Device, bool)> = Vec::new();
        for device in Device::ALL {
            let needed = self.used_devices.contains(&device) || transport::is_always_needed(&desired.config, device);
            match setup.converge(device, needed, &mut pass.log).await {
                Ok(()) => settled.push((device, needed)),
                Err(Fault::Netlink(error)) => return Err(error),
                // Peers that need no device are routed all the same.
                Err(fault) => pass.note(fault),
            }
        }
        // A dump for a later device discards the events of an outside change to an earlier one.
        for (device, needed) in settled {
            let writes = transport::device_writes(&View::new(desired, &self.mirror), device, needed);
            if !writes.is_ok_and(|writes| writes.is_empty()) {
                pass.note(Fault::DeviceContested(device));
            }
        }
        self.note_wireguard_reading(pass);
        Ok(())
    }

    /// Notes which devices the plan uses, and says whether it is the first to use one that is not ready.
    fn must_make_device(&mut self, desired: &Desired, region: IpNet, plan: &Plan) -> bool {
        if region.prefix_len() == 0 {
            let family = Family::of_net(region);
            self.used_devices.retain(|device| *device != Device::Vxlan(family) || plan.devices.contains(device));
        }
        let mut must_make = false;
        for device in &plan.devices {
            let is_new = self.used_devices.insert(*device) && !transport::is_always_needed(&desired.config, *device);
            if is_new && transport::ready_link(&View::new(desired, &self.mirror), *device).is_none() {
                must_make = true;
            }
        }
        must_make
    }

    /// Updates the mirror, the retries, the statuses and the log with the results of a plan's writes.
    fn note_outcomes(&mut self, region: IpNet, plan: Plan, outcomes: Outcomes, pass: &mut Pass<'_>) {
        let desired = pass.desired;
        let mut refused: BTreeMap<IpNet, netlink::Error> = BTreeMap::new();
        let mut unrouted: BTreeSet<IpNet> = BTreeSet::new();
        for (Step { destination, write }, outcome) in plan.steps.into_iter().zip(outcomes) {
            // An entry that serves no destination is tried again with its region, and is no peer's failure.
            let retried_with = destination.unwrap_or(region);
            let is_own_range = destination.is_some_and(|cidr| desired.local.pod_cidrs.contains(&cidr));
            match outcome {
                Ok(()) => {
                    let is_retry = self.refusals.get(retried_with).is_some();
                    let purpose = if is_retry { Purpose::Install } else { pass.purpose };
                    pass.log.route_written(&View::new(desired, &self.mirror), &self.statuses, &write, purpose);
                    self.mirror.note_write(desired.scope(), write);
                }
                Err(error) if error.is(Errno::EPERM) || is_own_range => pass.note(Fault::RoutesRefused(error)),
                Err(error) => {
                    refused.insert(retried_with, error);
                    unrouted.extend(destination);
                }
            }
        }
        self.refusals.replace(region, refused, Instant::now());

        let mut verdicts = plan.verdicts;
        for verdict in &mut verdicts {
            if verdict.wanted.is_some()
                && unrouted.contains(&verdict.pod_cidr)
                && let Some(error) = self.refusals.get(verdict.pod_cidr).and_then(Retry::reported_error)
            {
                verdict.state = State::Failed;
                verdict.reason = Some(Reason::Refused(error.clone()));
            }
            if let Some(reason) = self.statuses.unlogged_reason(verdict) {
                pass.log.problem(verdict, reason);
            }
        }
        self.statuses.replace(region, verdicts);
    }
}

/// The fewest regions that cover these ranges.
fn regions(view: &View<'_>, ranges: BTreeSet<IpNet>) -> Vec<IpNet> {
    let sorted: BTreeSet<IpNet> = ranges.into_iter().map(|range| path::region(view, range)).collect();
    let mut regions: Vec<IpNet> = Vec::new();
    for region in sorted {
        // A range sorts just before those inside it.
        if !regions.last().is_some_and(|last| last.contains(&region)) {
            regions.push(region);
        }
    }
    regions
}
