//! The socket that owns the shields. It lasts as long as the process, so that they stand while the tasks start anew.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeSet;

use crate::netlink::{ElementChange, Error, Nftables, TableCopy};

pub fn shield_name(table: &str) -> String {
    format!("{table}-shield")
}

pub struct Shields {
    socket: Result<RefCell<Nftables>, Error>,
    /// The tables that have one.
    shielded: RefCell<BTreeSet<String>>,
}

impl Shields {
    pub fn open() -> Shields {
        Shields { socket: Nftables::open().map(RefCell::new), shielded: RefCell::default() }
    }

    fn socket(&self) -> Result<RefMut<'_, Nftables>, Error> {
        self.socket.as_ref().map(RefCell::borrow_mut).map_err(Error::clone)
    }

    /// The netlink port, which events caused by these writes carry.
    pub fn port(&self) -> Option<u32> {
        self.socket().ok().map(|socket| socket.port())
    }

    pub fn has(&self, table: &str) -> bool {
        self.shielded.borrow().contains(table)
    }

    pub fn write(&self, table: &str, copy: TableCopy) -> Result<(), Error> {
        self.socket()?.write_shield(copy)?;
        self.shielded.borrow_mut().insert(table.to_owned());
        Ok(())
    }

    /// Also for a plain table, so that all of our writes carry one [port](Shields::port).
    pub fn change_elements(&self, table: &str, changes: &[ElementChange]) -> Result<(), Error> {
        self.socket()?.change_elements(table, changes)
    }

    /// Deletes the shields of all other tables.
    pub fn keep_only(&self, tables: &[&str]) -> Result<(), Error> {
        let shielded = self.shielded.borrow().clone();
        for table in shielded.iter().filter(|table| !tables.contains(&table.as_str())) {
            self.socket()?.delete_shield(&shield_name(table))?;
            self.shielded.borrow_mut().remove(table);
        }
        Ok(())
    }
}
