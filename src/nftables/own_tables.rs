//! The host operations that the agent's nftables tables need. Tests use a scripted implementation.

use std::rc::Rc;

use super::nft;
use super::shields::{Shields, shield_name};
use crate::health::{Health, Severity};
use crate::netlink::{self, ElementChange, FirewallMonitor, Nftables};

pub trait OwnTables {
    /// Without the elements of its sets.
    async fn list(&mut self, name: &str) -> Result<Option<String>, nft::Error>;

    async fn replace(&mut self, name: &str, definition: &str) -> Result<(), nft::Error>;

    /// Says whether there was a table to remove.
    async fn remove(&mut self, name: &str) -> Result<bool, nft::Error>;

    /// Copies a table into one that no flush removes while this process runs.
    async fn shield(&mut self, name: &str, is_copied: fn(&str) -> bool) -> Result<(), netlink::Error>;

    fn has_shield(&self, name: &str) -> bool;

    async fn elements(&mut self, table: &str, set: &str) -> Result<Vec<Vec<u8>>, netlink::Error>;

    fn change_elements(&mut self, table: &str, changes: &[ElementChange]) -> Result<(), netlink::Error>;

    /// Waits until something else may have changed some of these tables, and returns their names.
    async fn touched<'a>(&mut self, names: &[&'a str]) -> Vec<&'a str>;
}

pub struct HostTables {
    /// For reading. All writes by netlink go through `shields`.
    socket: Result<Nftables, netlink::Error>,
    shields: Rc<Shields>,
    monitor: Option<FirewallMonitor>,
}

impl HostTables {
    pub fn open(shields: Rc<Shields>) -> HostTables {
        HostTables { socket: Nftables::open(), shields, monitor: None }
    }

    /// Also subscribes to nftables events, for a task that maintains a table.
    pub fn watched(shields: Rc<Shields>, health: &Health) -> HostTables {
        let opened = FirewallMonitor::open().map_err(|error| {
            format!("cannot follow changes to nftables: {error}; a lost table may take five minutes to come back")
        });
        HostTables {
            monitor: health.track("the watch on nftables", Severity::Warning, opened),
            ..HostTables::open(shields)
        }
    }

    fn socket(&mut self) -> Result<&mut Nftables, netlink::Error> {
        self.socket.as_mut().map_err(|error| error.clone())
    }
}

impl OwnTables for HostTables {
    async fn list(&mut self, name: &str) -> Result<Option<String>, nft::Error> {
        nft::list_table(name).await
    }

    async fn replace(&mut self, name: &str, definition: &str) -> Result<(), nft::Error> {
        nft::replace_table(name, definition).await
    }

    async fn remove(&mut self, name: &str) -> Result<bool, nft::Error> {
        nft::remove_table(name).await
    }

    async fn shield(&mut self, name: &str, is_copied: fn(&str) -> bool) -> Result<(), netlink::Error> {
        let copy = self.socket()?.copy(name, &shield_name(name), is_copied).await?;
        self.shields.write(name, copy)
    }

    fn has_shield(&self, name: &str) -> bool {
        self.shields.has(name)
    }

    async fn elements(&mut self, table: &str, set: &str) -> Result<Vec<Vec<u8>>, netlink::Error> {
        self.socket()?.elements(table, set).await
    }

    fn change_elements(&mut self, table: &str, changes: &[ElementChange]) -> Result<(), netlink::Error> {
        self.shields.change_elements(table, changes)
    }

    async fn touched<'a>(&mut self, names: &[&'a str]) -> Vec<&'a str> {
        match &mut self.monitor {
            Some(monitor) => monitor.touched(names, self.shields.port()).await,
            None => std::future::pending().await,
        }
    }
}
