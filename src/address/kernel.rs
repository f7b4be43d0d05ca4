//! What the address loop needs of the kernel, so that tests can script it.

use std::net::IpAddr;

use super::host::Host;
use super::stored::StoredChoice;
use crate::netlink::{Error, Event, Interest, Monitor, Netlink};

pub trait Kernel {
    /// Forgets the events so far, and from now on also reports routes towards `server`.
    fn resubscribe(&mut self, server: &[IpAddr]) -> Result<(), Error>;

    async fn read_host(&mut self, server: &[IpAddr], stored: &StoredChoice) -> Result<Host, Error>;

    /// Returns after an event that `matters`.
    async fn wait_for(&mut self, matters: impl Fn(&Event) -> bool);
}

pub struct Linux {
    netlink: Netlink,
    monitor: Monitor,
}

impl Linux {
    pub fn open() -> Result<Linux, Error> {
        Ok(Linux { netlink: Netlink::open()?, monitor: Monitor::open(&Interest::default())? })
    }
}

impl Kernel for Linux {
    fn resubscribe(&mut self, server: &[IpAddr]) -> Result<(), Error> {
        self.monitor.drain(drop);
        self.monitor.narrow(&Interest { routes_toward: server.to_vec(), ..Interest::default() })
    }

    async fn read_host(&mut self, server: &[IpAddr], stored: &StoredChoice) -> Result<Host, Error> {
        Host::read(&mut self.netlink, server, stored).await
    }

    async fn wait_for(&mut self, matters: impl Fn(&Event) -> bool) {
        self.monitor.wait_for(|event| matters(&event)).await;
    }
}
