//! One writer to a network namespace, since two would delete each other's routes.
//!
//! The lock is a subscription to netlink groups, one of which needs `CAP_NET_ADMIN`. So it belongs to the namespace
//! whatever is mounted where, needs no module, goes with its process, and is out of any other user's reach. The kernel
//! admits any number of subscribers, so each subscribes first and then looks for others: of two, one sees the other.

use std::io;
use std::time::Duration;

use nix::libc;

use super::presence;
use crate::base::failure::Failure;
use crate::base::retry::jittered;
use crate::machine::process::Process;
use crate::netlink::subscribers::{self, Subscriber, Subscription};

/// The first is restricted since Linux 4.13. The others carry nothing, and tell us from a multicast router.
const GROUPS: u32 = bit(libc::RTNLGRP_IPV4_MROUTE_R) | bit(libc::RTNLGRP_NOP2) | bit(libc::RTNLGRP_NOP4);
/// Two that start together may both step back, and one that is ending needs a moment.
const ATTEMPTS: u32 = 12;
const PAUSE: Duration = Duration::from_millis(10);

const fn bit(group: u32) -> u32 {
    1 << (group - 1)
}

/// Held until it is dropped.
pub struct Lock {
    /// Absent without `CAP_NET_ADMIN`: whoever can change no route keeps no one out.
    _subscription: Option<Subscription>,
}

struct Holder {
    pid: Option<u32>,
}

/// `remedy` says what to do if another holds it.
pub async fn take(remedy: &str) -> Result<Lock, Failure> {
    let failure = |error| Failure::Other(format!("cannot tell whether another agent runs here: {error}"));
    let mut outcome = attempt().map_err(failure)?;
    for _ in 1..ATTEMPTS {
        if outcome.is_ok() {
            break;
        }
        tokio::time::sleep(jittered(PAUSE, 5.0)).await;
        outcome = attempt().map_err(failure)?;
    }
    outcome.map_err(|holder| {
        let process = holder.pid.map(|pid| format!(" (process {pid})")).unwrap_or_default();
        Failure::Other(format!(
            "another kube-node-agent{process} is already running in this network namespace, and two would undo each \
             other's work; {remedy}"
        ))
    })
}

fn attempt() -> io::Result<Result<Lock, Holder>> {
    let ours = match subscribers::subscribe(GROUPS) {
        Ok(subscription) => Some(subscription),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
        Err(error) => return Err(error),
    };
    // A listing can miss a socket while another is being closed, so there are two.
    let mut others = [subscribers::list(GROUPS)?, subscribers::list(GROUPS)?].concat();
    others.retain(|other| ours.as_ref().is_none_or(|ours| ours.port != other.port));
    if let Some(other) = others.first() {
        drop(ours);
        return Ok(Err(Holder { pid: process_of(*other) }));
    }
    // Release 0.1.0 takes no lock.
    if let Some(released) = presence::running_agents(&[0])?.first() {
        return Ok(Err(Holder { pid: Some(released.pid) }));
    }
    Ok(Ok(Lock { _subscription: ours }))
}

/// Goes by the port, unless that is seen to be wrong, as it is for a holder in another PID namespace.
fn process_of(holder: Subscriber) -> Option<u32> {
    let holds_it = |process: Process| process.sockets().map(|sockets| sockets.contains(&holder.inode));
    let likely = Process { pid: holder.port };
    if likely.shares_our_network() && holds_it(likely) != Some(false) {
        return Some(likely.pid);
    }
    Process::others().ok()?.find(|process| holds_it(*process) == Some(true)).map(|process| process.pid)
}
