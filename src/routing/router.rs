//! Carries out plans, and owns all that is known of what is installed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use ipnet::IpNet;
use nix::errno::Errno;
use tokio::time::Instant;

use super::devices::DeviceSetup;
use super::fault::Fault;
use super::journal::{Journal, Purpose};
use super::neighbours::NeighbourRoom;
use super::path::{self, Reason};
use super::pending::{Cause, Pending};
use super::plan::{Plan, Step, plan};
use super::retry::{Refusals, Retry};
use super::status::{State, Statuses};
use super::transport;
use crate::base::device::{Device, POD_BRIDGE};
use crate::base::ip::Family;
use crate::base::prefix_map::EVERYWHERE;
use crate::base::sysctl::{WHY_MARKS, mark_settings};
use crate::config::Encrypt;
use crate::health::{Health, Severity};
use crate::netlink::{self, Write};
use crate::network::{Desired, Kernel, Mirror, Outcomes, View, WireguardMirror};
use crate::wireguard::peers::WireguardPeers;
use crate::wireguard::{self, ReversePath};

/// Beyond the time that a peer may take to notice a handshake.
const CHANGEOVER_MARGIN: Duration = Duration::from_secs(20);

pub struct Router<K> {
    kernel: K,
    mirror: Mirror,
    pending: Pending,
    statuses: Statuses,
    /// The devices that some peer's path leads through.
    used_devices: BTreeSet<Device>,
    /// A peer's refused route is tried again by itself, from the mirror.
    refusals: Refusals,
    /// A fault of this host is tried again with a resync, and lasts until one meets none.
    fault: Option<Retry<Fault>>,
    wireguard: WireguardPeers,
    reverse_path: ReversePath,
    neighbour_room: NeighbourRoom,
}

/// One call of [`Router::converge`].
struct Pass<'a> {
    desired: &'a Desired,
    health: &'a Health,
    journal: Journal<'a>,
    purpose: Purpose,
    /// What a mere reading finds amiss was changed by someone else.
    wireguard_purpose: Purpose,
    resynced: bool,
    /// Each is tried once, so that a program that puts an address back cannot keep the pass from ending.
    cleared: Vec<Write>,
    fault: Option<Fault>,
}

impl Pass<'_> {
    /// Keeps the first, unless that leaves the plain routes working and so would hide a worse one.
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
            pending: Pending::Resync(Cause::Desire),
            statuses: Statuses::default(),
            used_devices: BTreeSet::new(),
            refusals: Refusals::default(),
            fault: None,
            wireguard: WireguardPeers::default(),
            reverse_path: ReversePath::new(state_dir),
            neighbour_room: NeighbourRoom::default(),
        }
    }

    /// Takes over what an earlier run has left half done.
    pub async fn resume(&mut self, desired: &Desired) {
        self.reverse_path.resume(end_of_changeover(&View::new(desired, &self.mirror))).await;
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
            self.pending.add_range(Cause::Desire, range);
        }
    }

    pub fn request_resync(&mut self, cause: Cause) {
        self.pending.add_resync(cause);
    }

    pub fn next_retry(&self) -> Option<Instant> {
        let refusals = self.refusals.all().map(|(_, retry)| retry.due());
        refusals.chain(self.fault.as_ref().map(Retry::due)).chain(self.next_chore()).min()
    }

    fn next_chore(&self) -> Option<Instant> {
        self.wireguard.next_reading().into_iter().chain(self.reverse_path.restore_at()).min()
    }

    pub fn request_due_retries(&mut self, now: Instant) {
        if self.fault.as_ref().is_some_and(|retry| retry.due() <= now) {
            self.pending.add_resync(Cause::Retry);
        }
        if self.next_chore().is_some_and(|due| due <= now) {
            self.pending.add_chore();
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

    pub fn absorb_events(&mut self, desired: &Desired) {
        let Router { kernel, mirror, pending, .. } = self;
        kernel.drain(|event| pending.add_impact(mirror.absorb(desired.scope(), event), desired));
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
            journal: Journal::new(health),
            purpose,
            wireguard_purpose: purpose,
            resynced: false,
            cleared: Vec::new(),
            fault: None,
        };
        if let Err(error) = self.work(&mut pass).await {
            pass.note(Fault::Netlink(error));
            // The resync that follows the fault covers them, and would find them always due.
            self.refusals = Refusals::default();
            self.wireguard.pause();
        }
        self.end_changeover(desired, health).await;
        self.heed_marks(desired, health);
        pass.journal.close();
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
                    self.neighbour_room.keep(&mut self.kernel, &view, pass.resynced, pass.health).await;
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
                let plan = plan(&View::new(pass.desired, &self.mirror), region);
                tracing::debug!("planned {region}: {} peers, {} writes", plan.verdicts.len(), plan.steps.len());
                if self.must_make_device(pass.desired, region, &plan) || self.clear_bridge(&plan, pass).await? {
                    self.pending.add_resync(Cause::Desire);
                    break;
                }
                self.begin_changeover(&plan, pass).await;
                let outcomes = self.kernel.apply(plan.steps.iter().map(|step| &step.write)).await?;
                self.record(region, plan, outcomes, pass);
                self.wireguard.note_region(&View::new(pass.desired, &self.mirror), region);
            }
        }
    }

    async fn read_wireguard(&mut self, pass: &mut Pass<'_>) -> Result<(), netlink::Error> {
        if let Some(link) = self.mirror.own_device(Device::Wireguard).map(|link| link.index) {
            self.mirror.wireguard = Some(WireguardMirror::new(self.kernel.read_wireguard(link).await?));
        }
        if self.pending.cause() == Some(Cause::Retry) && self.fault.is_none() {
            pass.wireguard_purpose = Purpose::Repair;
        }
        self.note_wireguard_reading(pass);
        let view = View::new(pass.desired, &self.mirror);
        if wireguard::is_spent(&view) && self.fault.is_none() {
            self.pending.add_resync(Cause::Desire);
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
        let shaken = self.wireguard.note_reading(&view, &self.statuses, Instant::now());
        self.wireguard.publish(&view, pass.health);
        self.peers_changed(shaken);
    }

    /// After the routes: one into the device leaks nothing while its peer is missing.
    async fn converge_wireguard(&mut self, pass: &mut Pass<'_>) {
        let view = View::new(pass.desired, &self.mirror);
        let plan = self.wireguard.plan(&view, &self.statuses);
        if !plan.changes.is_empty()
            && let Some(link) = wireguard::ready(&view)
            && let Err(error) = self.kernel.change_wireguard(link, &plan.changes).await
        {
            return pass.note(Fault::DeviceRefused { device: Device::Wireguard, error });
        }
        for change in &plan.changes {
            pass.journal.wireguard_changed(&view, change, pass.wireguard_purpose);
        }
        self.wireguard.note_applied(&view, &plan);
        if let Some(installed) = &mut self.mirror.wireguard {
            plan.changes.iter().for_each(|change| installed.record(change));
        }
    }

    /// The guard needs this as soon as the pods' bridge or the WireGuard device is made, which brings a pass about.
    fn heed_marks(&mut self, desired: &Desired, health: &Health) {
        if desired.config.encrypt == Encrypt::Require {
            let raised = mark_settings().iter().try_for_each(|it| self.kernel.raise_sysctl(it, 1, WHY_MARKS));
            health.track("src_valid_mark", Severity::Unmet, raised);
        }
    }

    async fn begin_changeover(&mut self, plan: &Plan, pass: &Pass<'_>) {
        if !plan.changeover_links.is_empty() {
            let links = plan.changeover_links.iter().map(|link| self.mirror.link_name(*link)).collect();
            let until = end_of_changeover(&View::new(pass.desired, &self.mirror));
            self.reverse_path.loosen(&mut self.kernel, &links, until, pass.health).await;
        }
    }

    async fn end_changeover(&mut self, desired: &Desired, health: &Health) {
        let is_due = self.reverse_path.restore_at().is_some_and(|due| desired.is_drained || due <= Instant::now());
        let view = View::new(desired, &self.mirror);
        let is_draining = desired.config.encrypt.is_off() && wireguard::ready(&view).is_some();
        if is_due && is_draining {
            self.reverse_path.postpone(end_of_changeover(&view));
        } else if is_due {
            self.reverse_path.restore(&mut self.kernel, health).await;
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
            match setup.converge(device, needed, &mut pass.journal).await {
                Ok(()) => settled.push((device, needed)),
                Err(Fault::Netlink(error)) => return Err(error),
                // Peers that need no device are routed all the same.
                Err(fault) => {
                    pass.note(fault);
                }
            }
        }
        // A dump for a later device swallows the events of an outside change to an earlier one.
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

    /// Says whether an address went. One that stays shows as the reason why its peer is skipped.
    async fn clear_bridge(&mut self, plan: &Plan, pass: &mut Pass<'_>) -> Result<bool, netlink::Error> {
        let writes: Vec<Write> = plan.clearances.iter().copied().filter(|it| !pass.cleared.contains(it)).collect();
        if writes.is_empty() {
            return Ok(false);
        }
        let outcomes = self.kernel.apply(&writes).await?;
        for (write, outcome) in writes.iter().zip(&outcomes) {
            if let (Write::DeleteAddress { net, .. }, Ok(())) = (write, outcome) {
                tracing::info!("removed {net} from {POD_BRIDGE}: that range is now another Node's");
            }
        }
        pass.cleared.extend(writes);
        Ok(outcomes.iter().any(Result::is_ok))
    }

    /// Brings the mirror, the retries, the statuses and the log in step with what became of a plan.
    fn record(&mut self, region: IpNet, plan: Plan, outcomes: Outcomes, pass: &mut Pass<'_>) {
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
                    pass.journal.route_written(&View::new(desired, &self.mirror), &self.statuses, &write, purpose);
                    self.mirror.record(desired.scope(), write);
                }
                Err(error) if error.is(Errno::EPERM) || is_own_range => {
                    pass.note(Fault::RoutesRefused(error));
                }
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
            if let Some(reason) = self.statuses.news(verdict) {
                pass.journal.problem(verdict, reason);
            }
        }
        self.statuses.replace(region, verdicts);
    }
}

fn end_of_changeover(view: &View<'_>) -> Instant {
    Instant::now() + WireguardPeers::slow_interval(view) + CHANGEOVER_MARGIN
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
