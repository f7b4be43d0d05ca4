//! When to try a refused write again, and when to report it. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use tokio::time::Instant;

use crate::base::prefix_map::span;
use crate::netlink;

const FIRST_DELAY: Duration = Duration::from_millis(40);
const MAX_DELAY: Duration = Duration::from_secs(30);

/// Delays have no jitter: what failed together is tried again in one pass, and no other host is involved.
#[derive(Clone, Debug)]
pub enum Retry<E> {
    /// A first failure is most often a race with someone else's change, so it is not reported.
    First {
        due: Instant,
    },
    Repeated {
        error: E,
        delay: Duration,
        due: Instant,
    },
}

impl<E> Retry<E> {
    pub fn after(previous: Option<&Retry<E>>, error: E, now: Instant) -> Retry<E> {
        let (delay, due) = match previous {
            None => return Retry::First { due: now + FIRST_DELAY },
            Some(Retry::First { due }) => (FIRST_DELAY, *due),
            Some(Retry::Repeated { delay, due, .. }) => (*delay, *due),
        };
        // An early attempt, caused by another change, leaves the schedule as it is.
        if now < due {
            return Retry::Repeated { error, delay, due };
        }
        let delay = MAX_DELAY.min(delay * 2);
        Retry::Repeated { error, delay, due: now + delay }
    }

    pub fn due(&self) -> Instant {
        match self {
            Retry::First { due } | Retry::Repeated { due, .. } => *due,
        }
    }

    pub fn reported_error(&self) -> Option<&E> {
        match self {
            Retry::First { .. } => None,
            Retry::Repeated { error, .. } => Some(error),
        }
    }
}

/// The destinations whose writes the kernel refused, each on a schedule of its own.
#[derive(Default)]
pub struct Refusals(BTreeMap<IpNet, Retry<netlink::Error>>);

impl Refusals {
    /// Notes the outcome of planning `region`: whatever is not among the `refused` has been settled.
    pub fn replace(&mut self, region: IpNet, refused: BTreeMap<IpNet, netlink::Error>, now: Instant) {
        let previous: BTreeMap<IpNet, _> = self.0.extract_if(span(region), |_, _| true).collect();
        for (destination, error) in refused {
            self.0.insert(destination, Retry::after(previous.get(&destination), error, now));
        }
    }

    pub fn get(&self, destination: IpNet) -> Option<&Retry<netlink::Error>> {
        self.0.get(&destination)
    }

    pub fn all(&self) -> impl Iterator<Item = (IpNet, &Retry<netlink::Error>)> {
        self.0.iter().map(|(destination, retry)| (*destination, retry))
    }
}
