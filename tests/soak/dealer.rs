//! How a round of faults is drawn, and how it is played.

use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::faults::Kind::{self, *};
use super::faults::{Damage, Fault};
use super::fleet::{Fleet, NEVER_KILLED, SIZE};

/// At most one of these is in a round.
const FOR_ALL: [Kind; 15] = [
    ApiKilled,
    ApiFrozen,
    ApiAnswers429,
    EtcdRestored,
    WatchesExpired,
    ConnectionsDropped,
    AddressDead,
    ResolverSlow,
    ResolverDead,
    BackendSick,
    WebhookSlow,
    RecordsOff,
    SettingsEdited,
    ControllersKilled,
    ControllerPaused,
];
/// While these last, no Lease can be renewed.
const OUTAGES: [Kind; 4] = [ApiKilled, ApiFrozen, ApiAnswers429, EtcdRestored];
const FOR_ONE: [Kind; 14] = [
    LogStalled,
    AgentKilled,
    AgentKilled,
    LinkFlapped,
    RoutesFlushed,
    TunnelBroken,
    AddressChanged,
    NodeDeleted,
    NodesRecreated,
    StateFull,
    StateReadOnly,
    StateDamaged,
    FirewallReloaded,
    RecordDamaged,
];

/// Draws from shuffled decks, so that every kind comes up early and evenly.
pub struct Dealer {
    random: Rng,
    rounds: usize,
    for_all: Vec<Option<Kind>>,
    for_one: Vec<Kind>,
}

impl Dealer {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), rounds: 0, for_all: Vec::new(), for_one: Vec::new() }
    }

    pub fn has_dealt_every_kind(&self) -> bool {
        self.rounds >= FOR_ALL.len()
    }

    pub fn deal(&mut self) -> Round {
        if self.for_all.is_empty() {
            self.for_all = FOR_ALL.map(Some).into();
            if self.rounds > 0 {
                self.for_all.extend([None, None, None, Some(SettingsEdited)]);
            }
            self.random.shuffle(&mut self.for_all);
        }
        self.rounds += 1;
        let mut kinds = Vec::from_iter(self.for_all.pop().flatten());
        for _ in 0..self.random.usize(10..=30) {
            if self.for_one.is_empty() {
                self.for_one = FOR_ONE.into();
                self.random.shuffle(&mut self.for_one);
            }
            kinds.extend(self.for_one.pop());
        }
        let api_goes = matches!(kinds[0], ApiKilled | ApiFrozen | EtcdRestored);
        let mut faults: Vec<Fault> = Vec::new();
        for kind in kinds {
            // Half follow the fault before to its host, since faults that meet find the most.
            let mut member =
                faults.last().filter(|_| self.random.bool()).map_or(self.random.usize(..SIZE), |f| f.member);
            while kind == AgentKilled && NEVER_KILLED.contains(&member) {
                member = self.random.usize(..SIZE);
            }
            let needs_api = matches!(kind, NodeDeleted | NodesRecreated | RecordDamaged);
            // An edit comes with a signal, which would end an agent that has only just been started.
            let begins = if (api_goes && needs_api) || kind == SettingsEdited { 0 } else { self.random.u64(1..1000) };
            // The longest freezes outlast the deadline of a heartbeat.
            let lasts =
                self.random.u64(..if matches!(kind, ApiFrozen | ApiAnswers429 | ResolverDead) { 8000 } else { 1000 });
            faults.push(Fault { kind, member, choice: self.random.usize(..10_000), begins, ends: begins + lasts });
        }
        Round(faults)
    }
}

pub struct Round(Vec<Fault>);

impl Round {
    pub fn kinds(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|fault| format!("{:?}", fault.kind))
    }

    /// Returns once the passing faults have been lifted. The others last until [`Fleet::mend`].
    pub fn play(&self, fleet: &mut Fleet) -> Damage {
        let mut moments: Vec<_> = self.0.iter().flat_map(|f| [(f.begins, true, f), (f.ends, false, f)]).collect();
        moments.sort_by_key(|(at, ..)| *at);
        let (start, mut damage) = (Instant::now(), Damage::before(fleet));
        for (at, begins, fault) in moments {
            sleep(Duration::from_millis(at).saturating_sub(start.elapsed()));
            if begins {
                fault.begin(fleet, &mut damage);
            } else {
                fault.end(fleet);
            }
            if OUTAGES.contains(&fault.kind) {
                (0..SIZE).for_each(|member| fleet.obstruct(member, begins));
            }
        }
        damage
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for fault @ Fault { kind, member, begins, ends, .. } in &self.0 {
            let target = match kind {
                NodesRecreated => format!(" n{} n{}", member + 1, fault.partner() + 1),
                _ if FOR_ALL.contains(kind) => String::new(),
                _ => format!(" n{}", member + 1),
            };
            write!(f, "{kind:?}{target} {begins}-{ends}; ")?;
        }
        Ok(())
    }
}
