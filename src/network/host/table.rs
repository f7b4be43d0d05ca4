//! One nftables table of ours, kept as it is defined with few runs of `nft`.

use std::time::Duration;

use tokio::time::Instant;

use super::edge::Host;
use super::nft;
use crate::health::Health;

/// Running nft is costly, and events normally tell of a change.
const RECHECK: Duration = Duration::from_secs(300);

pub struct KeptTable {
    name: &'static str,
    /// The setting that asks for it.
    purpose: &'static str,
    in_place: Option<InPlace>,
}

struct InPlace {
    definition: String,
    /// How this version of nft prints it, so that our own write is never taken for a change.
    listing: String,
    recheck_at: Instant,
}

impl KeptTable {
    pub fn new(name: &'static str, purpose: &'static str) -> KeptTable {
        KeptTable { name, purpose, in_place: None }
    }

    pub fn doubt(&mut self) {
        if let Some(in_place) = &mut self.in_place {
            in_place.recheck_at = Instant::now();
        }
    }

    /// Says whether it wrote the table. One that differs is left alone if `may_stay` says so of its listing.
    pub async fn keep(
        &mut self,
        host: &mut impl Host,
        wanted: String,
        may_stay: impl Fn(&str) -> bool,
        health: &Health,
    ) -> Result<bool, nft::Error> {
        let known = self.in_place.as_ref().filter(|in_place| in_place.definition == wanted);
        if known.is_some_and(|known| Instant::now() < known.recheck_at) {
            return Ok(false);
        }
        if let Some(found) = host.list_table(self.name).await? {
            if known.is_some_and(|known| known.listing == found) || reads_alike(&found, &wanted) {
                self.note(wanted, found);
                return Ok(false);
            }
            if may_stay(&found) {
                return Ok(false);
            }
        }

        host.replace_table(self.name, &wanted).await?;
        if known.is_some() {
            health.metrics.repairs.inc();
        }
        let why = if known.is_some() { "something else had changed it" } else { self.purpose };
        tracing::info!("wrote the nftables table inet {}: {why}", self.name);
        let listing = match host.list_table(self.name).await? {
            Some(listing) if is_whole(&listing, &wanted) => listing,
            // It was flushed again already, and that must not pass for how nft prints it.
            _ => wanted.clone(),
        };
        self.note(wanted, listing);
        Ok(true)
    }

    fn note(&mut self, definition: String, listing: String) {
        self.in_place = Some(InPlace { definition, listing, recheck_at: Instant::now() + RECHECK });
    }
}

/// Whether a listing has as many chains and rules as a definition, however this version of nft spells them.
fn is_whole(listing: &str, definition: &str) -> bool {
    let length = |table: &str| table.lines().filter(|line| !line.trim().is_empty()).count();
    length(listing) == length(definition)
}

/// Whether two tables differ in nothing but white space.
fn reads_alike(a: &str, b: &str) -> bool {
    a.split_whitespace().eq(b.split_whitespace())
}
