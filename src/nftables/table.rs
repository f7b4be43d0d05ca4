//! Reconciles one of the agent's nftables tables with its definition, with few runs of `nft`.
//!
//! While the agent runs, the table also has a shield: a copy that a firewall's reload cannot flush. The shield filters
//! packets until the table is repaired.

use std::time::Duration;

use nix::errno::Errno;
use tokio::time::Instant;

use super::nft;
use super::own_tables::OwnTables;
use super::shields::shield_name;
use crate::health::{Health, Severity};

/// Running nft is costly, and events normally tell of a change.
const RECHECK: Duration = Duration::from_secs(300);

pub struct ManagedTable {
    name: &'static str,
    /// Why it is wanted, for the log.
    purpose: &'static str,
    installed: Option<Installed>,
    /// Picks the chains to copy to the shield. Packets traverse these twice, once in each table.
    is_shielded: fn(&str) -> bool,
    shield: Shield,
}

struct Installed {
    definition: String,
    /// How this version of nft prints it, so that our own write is never taken for a change.
    listing: String,
    recheck_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Shield {
    Absent,
    Current,
    /// It is a copy of an earlier definition.
    Outdated,
    Unsupported,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reconciled {
    /// No event suggested a change and no recheck was due, so the table was not listed.
    Skipped,
    Unchanged,
    Written,
}

impl ManagedTable {
    pub fn new(name: &'static str, purpose: &'static str, is_shielded: fn(&str) -> bool) -> ManagedTable {
        ManagedTable { name, purpose, installed: None, is_shielded, shield: Shield::Absent }
    }

    /// Makes the next call of `keep` list the table.
    pub fn invalidate(&mut self) {
        if let Some(installed) = &mut self.installed {
            installed.recheck_at = Instant::now();
        }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn has_outdated_shield(&self) -> bool {
        self.shield == Shield::Outdated
    }

    /// The table's name, and that of its shield if it has one.
    pub fn copies(&self) -> Vec<String> {
        let has_shield = matches!(self.shield, Shield::Current | Shield::Outdated);
        [self.name.to_owned()].into_iter().chain(has_shield.then(|| shield_name(self.name))).collect()
    }

    /// Writes the table if it differs from `wanted`, unless `may_stay` accepts its listing. `elements` gives the
    /// commands that fill the sets of a new table.
    pub async fn keep(
        &mut self,
        tables: &mut impl OwnTables,
        wanted: String,
        elements: impl FnOnce() -> String,
        may_stay: impl Fn(&str) -> bool,
        health: &Health,
    ) -> Result<Reconciled, nft::Error> {
        // A shield from before the tasks started anew may hold the earlier settings.
        if self.shield == Shield::Absent && tables.has_shield(self.name) {
            self.shield = Shield::Outdated;
        }
        let known = self.installed.as_ref().filter(|installed| installed.definition == wanted);
        if known.is_some_and(|known| Instant::now() < known.recheck_at) {
            return Ok(Reconciled::Skipped);
        }
        let is_repair = known.is_some();
        let found = match &self.installed {
            Some(installed) if Instant::now() < installed.recheck_at => Some(installed.listing.clone()),
            _ => tables.list(self.name).await?,
        };
        let is_right = |found: &String| known.is_some_and(|it| it.listing == *found) || is_same_text(found, &wanted);
        let (outcome, listing) = match found {
            Some(found) if is_right(&found) => (Reconciled::Unchanged, found),
            Some(found) if may_stay(&found) => {
                if self.shield == Shield::Absent {
                    self.copy_to_shield(tables, health).await;
                }
                return Ok(Reconciled::Unchanged);
            }
            _ => (Reconciled::Written, self.write(tables, &wanted, &elements()).await?),
        };
        if outcome == Reconciled::Written {
            health.metrics.repairs.inc_by(is_repair.into());
            let why = if is_repair { "something else had changed it" } else { self.purpose };
            tracing::info!("wrote the nftables table inet {}: {why}", self.name);
        }
        self.installed = Some(Installed { definition: wanted, listing, recheck_at: Instant::now() + RECHECK });
        if self.shield == Shield::Current && !is_repair {
            self.shield = Shield::Outdated;
        }
        if matches!(self.shield, Shield::Absent | Shield::Outdated) {
            self.copy_to_shield(tables, health).await;
        }
        Ok(outcome)
    }

    /// Returns the listing to expect from now on.
    async fn write(&self, tables: &mut impl OwnTables, wanted: &str, elements: &str) -> Result<String, nft::Error> {
        tables.replace(self.name, &format!("{wanted}{elements}")).await?;
        Ok(match tables.list(self.name).await? {
            Some(listing) if is_complete(&listing, wanted) => listing,
            // The table has been flushed again, so this listing does not show how nft prints it.
            _ => wanted.to_owned(),
        })
    }

    async fn copy_to_shield(&mut self, tables: &mut impl OwnTables, health: &Health) {
        let (name, shield) = (self.name, shield_name(self.name));
        match tables.shield(name, self.is_shielded).await {
            Ok(()) => {
                self.shield = Shield::Current;
                health.clear(&shield);
            }
            // Kernels before 5.12 do not know the `owner` flag.
            Err(error) if error.is(Errno::EINVAL) && self.shield == Shield::Absent => {
                self.shield = Shield::Unsupported;
                tracing::info!("this kernel cannot shield the nftables table inet {name} from a flush: {error}");
            }
            Err(error) => {
                self.invalidate();
                // A change during the copy is no failure: its event causes another try.
                if error != crate::netlink::Error::Interrupted && !error.is(Errno::ENOENT) {
                    let message = format!("cannot shield the nftables table inet {name} from a flush: {error}");
                    health.raise(&shield, Severity::Warning, message);
                }
            }
        }
    }
}

/// Whether a listing has as many chains and rules as a definition, however this version of nft spells them.
fn is_complete(listing: &str, definition: &str) -> bool {
    let length = |table: &str| table.lines().filter(|line| !line.trim().is_empty()).count();
    length(listing) == length(definition)
}

/// Whether two tables differ in nothing but white space.
fn is_same_text(a: &str, b: &str) -> bool {
    a.split_whitespace().eq(b.split_whitespace())
}
