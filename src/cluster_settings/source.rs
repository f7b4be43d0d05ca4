//! All that the follower asks of the outside. Its tests put a scripted cluster in this place.

use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::sync::watch;

use super::usage::Usage;
use crate::address::usable_addresses;
use crate::api::{self, Api, SettingsSource, SettingsText};
use crate::base::ip::Family;
use crate::base::retry::Backoff;
use crate::network::{Report, Synced};
use crate::routing::RoutingHandle;

pub trait Cluster {
    async fn read(&self, source: SettingsSource) -> Result<SettingsText, api::Error>;

    /// Those that the last reading trusted.
    fn authorities(&self) -> BTreeSet<String>;

    /// Waits before a failed reading is tried again.
    async fn pause(&self, backoff: &mut Backoff, error: &api::Error);

    /// Returns `None`, once the peers are known and no route is about to move, if that was not so at the call. Starting
    /// anew would begin a move's wait again, and the peer would move seconds before this host.
    async fn usage(&mut self) -> Option<Usage>;
}

pub struct ThisCluster {
    pub api: Rc<Api>,
    pub routing: RoutingHandle,
    pub report: watch::Receiver<Option<Report>>,
}

impl Cluster for ThisCluster {
    async fn read(&self, source: SettingsSource) -> Result<SettingsText, api::Error> {
        self.api.read_settings(source).await
    }

    fn authorities(&self) -> BTreeSet<String> {
        self.api.authorities()
    }

    async fn pause(&self, backoff: &mut Backoff, error: &api::Error) {
        self.api.pause(backoff, error).await;
    }

    async fn usage(&mut self) -> Option<Usage> {
        let is_settled = |report: &Option<Report>| {
            report.as_ref().is_some_and(|it| it.synced == Synced::Everything && !it.has_held_moves)
        };
        if is_settled(&self.report.borrow()) {
            let families = usable_addresses().await.into_iter().flatten().map(Family::of).collect();
            return Some(Usage { families, ..self.routing.read(Usage::of).await });
        }
        self.report.wait_for(is_settled).await.ok();
        None
    }
}
