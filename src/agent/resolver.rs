//! Tells the other tasks the API server's addresses, and stores them for the next start.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::api::{self, Api, Resolved, ServerHost, StoredServer};
use crate::base::retry::{Backoff, jittered, until};
use crate::base::{publish, store};
use crate::config::Config;
use crate::health::{Health, Severity};

const SUBJECT: &str = "the API server's name";
const INTERVAL: Duration = Duration::from_secs(300);
/// Routes from the stored peer list wait no longer than this for a first answer.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(2);

pub struct Resolver {
    pub config: Rc<Config>,
    pub api: Rc<Api>,
    pub health: Rc<Health>,
    pub trusts_stored: bool,
    /// Sorted, so that round-robin DNS does not look like a change. Absent for a moment at the start.
    pub addresses: watch::Sender<Option<Vec<IpAddr>>>,
    pub port: watch::Sender<Option<u16>>,
    /// Whether the server has a name whose addresses have yet to be learnt.
    pub is_awaited: watch::Sender<bool>,
}

impl Resolver {
    pub async fn run(self) {
        let mut stored: StoredServer = store::load(&self.config.state_dir).await.unwrap_or_default();
        if self.trusts_stored {
            self.api.names().remember(&stored.name, &stored.addresses);
        }
        let mut backoff = Backoff::for_api();
        loop {
            let reloaded = self.api.kubeconfig_loaded();
            let host = api::server_host(&self.config.kubeconfig, self.config.bootstrap_kubeconfig.as_deref()).await;
            let follow = async {
                match &host {
                    Ok(host) => self.follow(host, &mut stored, &mut backoff).await,
                    // The client reports it.
                    Err(_) => {
                        self.go_on_without();
                        tokio::time::sleep(backoff.delay()).await;
                    }
                }
            };
            tokio::select! {
                () = follow => {}
                () = reloaded => {}
            }
        }
    }

    /// Looks the name up, and passes on what this and the client's own lookups find. Returns when the next is due.
    async fn follow(&self, host: &ServerHost, stored: &mut StoredServer, backoff: &mut Backoff) {
        let names = self.api.names();
        let mut changes = names.subscribe();
        names.refresh(&host.name);
        let mut first_answer_due = Some(Instant::now() + FIRST_ANSWER_WAIT);
        let mut next_lookup = Instant::now() + jittered(INTERVAL, 0.1);
        let retry_at = Instant::now() + backoff.delay();
        loop {
            changes.mark_unchanged();
            let resolved = names.known(&host.name);
            self.announce(host, &resolved);
            if resolved.addresses.is_empty() && resolved.failure.is_some() && !host.is_behind_proxy {
                next_lookup = retry_at;
            }
            self.keep(host, resolved, stored).await;
            tokio::select! {
                Ok(()) = changes.changed() => {}
                () = until(first_answer_due) => {
                    first_answer_due = None;
                    self.go_on_without();
                }
                () = tokio::time::sleep_until(next_lookup) => return,
            }
        }
    }

    fn announce(&self, host: &ServerHost, resolved: &Resolved) {
        publish(&self.port, Some(host.port));
        let is_known = !resolved.addresses.is_empty();
        if is_known {
            publish(&self.addresses, Some(sorted(resolved)));
        } else if resolved.failure.is_some() {
            self.go_on_without();
        }
        let may_never_be_known = host.is_behind_proxy && resolved.failure.is_some();
        publish(&self.is_awaited, !is_known && !may_never_be_known);
        match &resolved.failure {
            Some(why) if is_known => {
                let message = format!("cannot resolve {}: {why}; keeping its last addresses. Check DNS", host.name);
                self.health.raise(SUBJECT, Severity::Warning, message);
            }
            _ => self.health.clear(SUBJECT),
        }
    }

    fn go_on_without(&self) {
        let last = self.addresses.borrow().clone();
        publish(&self.addresses, last.or(Some(Vec::new())));
    }

    async fn keep(&self, host: &ServerHost, resolved: Resolved, stored: &mut StoredServer) {
        let found = StoredServer { name: host.name.clone(), addresses: sorted(&resolved) };
        if found != *stored && !found.addresses.is_empty() && api::is_name(&host.name) {
            let saved = store::save(&self.config.state_dir, &found).await;
            if self.health.track("the stored server addresses", Severity::Warning, saved).is_some() {
                *stored = found;
            }
        }
    }
}

fn sorted(resolved: &Resolved) -> Vec<IpAddr> {
    let mut addresses = resolved.addresses.clone();
    addresses.sort();
    addresses
}
