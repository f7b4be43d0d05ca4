//! Readiness, the status line and the watchdog. All of it does nothing outside systemd.

use sd_notify::{NotifyState, notify};
use tokio::time::Instant;

use crate::base::retry::until;
use crate::base::text::printable;
use crate::health::Health;

/// Readiness means that the configuration is good. It never waits for the API server, which a kubelet that is
/// ordered after this unit may be hosting.
pub async fn report(health: &Health) {
    notify(&[NotifyState::Ready]).ok();
    let interval = sd_notify::watchdog_enabled().map(|limit| limit / 3);
    let mut changes = health.subscribe();
    let mut feed_at = interval.map(|_| Instant::now());
    let mut shown = String::new();
    loop {
        let line = status_line(health);
        if line != shown {
            notify(&[NotifyState::Status(&line)]).ok();
            shown = line;
        }
        tokio::select! {
            Ok(()) = changes.changed() => {}
            () = until(feed_at) => {
                feed_at = interval.map(|interval| Instant::now() + interval);
                match health.stuck_loop(Instant::now()) {
                    Some(name) => tracing::error!("the loop for {name} is stuck; leaving the watchdog to restart the agent"),
                    None => drop(notify(&[NotifyState::Watchdog])),
                }
            }
        }
    }
}

fn status_line(health: &Health) -> String {
    let concerns = health.concerns();
    let line = match concerns.split_first() {
        None => "running, and all is in order".to_owned(),
        Some((gravest, [])) => gravest.message.clone(),
        Some((gravest, others)) => format!("{} (and {} more)", gravest.message, others.len()),
    };
    // systemd ignores a notification longer than a page.
    printable(&line).chars().take(900).collect()
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]).ok();
}
