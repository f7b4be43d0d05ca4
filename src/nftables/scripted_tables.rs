//! Tables and their shields in memory, for tests with paused time.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::sync::Notify;

use super::nft;
use super::own_tables::OwnTables;
use crate::netlink::{self, ElementChange};

type Elements = BTreeSet<(String, Vec<u8>)>;

#[derive(Default)]
pub struct State {
    pub table: Option<String>,
    /// Only those that netlink has added.
    pub elements: Elements,
    pub shield_elements: Elements,
    pub lacks_nft: bool,
    pub cannot_shield: bool,
    /// How many of the next reads of a set are interrupted.
    pub interruptions: usize,
    pub listings: usize,
    pub writes: usize,
    pub copies: usize,
    pub element_dumps: usize,
    pub element_writes: usize,
}

impl State {
    fn elements_of(&mut self, table: &str) -> Result<&mut Elements, netlink::Error> {
        match self.table {
            _ if table.ends_with("-shield") => Ok(&mut self.shield_elements),
            Some(_) => Ok(&mut self.elements),
            None => Err(refusal(nix::libc::ENOENT)),
        }
    }
}

fn refusal(errno: i32) -> netlink::Error {
    std::io::Error::from_raw_os_error(errno).into()
}

#[derive(Clone, Default)]
pub struct ScriptedTables {
    /// Stands for any table but the pods'.
    pub state: Rc<RefCell<State>>,
    pub pods: Rc<RefCell<State>>,
    pub touched: Rc<Notify>,
}

impl ScriptedTables {
    fn state_of(&self, table: &str) -> RefMut<'_, State> {
        if table.ends_with("-pods") { self.pods.borrow_mut() } else { self.state.borrow_mut() }
    }

    pub fn flush(&self) {
        let mut state = self.state.borrow_mut();
        (state.table, state.elements) = (None, Elements::new());
        self.touched.notify_one();
    }
}

impl OwnTables for ScriptedTables {
    async fn list(&mut self, table: &str) -> Result<Option<String>, nft::Error> {
        let mut state = self.state_of(table);
        state.listings += 1;
        if state.lacks_nft { Err(nft::Error::Missing) } else { Ok(state.table.clone()) }
    }

    async fn replace(&mut self, table: &str, definition: &str) -> Result<(), nft::Error> {
        self.touched.notify_one();
        let mut state = self.state_of(table);
        state.elements.clear();
        state.writes += 1;
        // Some versions of nft print a priority as a number.
        state.table = definition.split("add element").next().map(|table| table.replace("srcnat", "100"));
        Ok(())
    }

    async fn remove(&mut self, table: &str) -> Result<bool, nft::Error> {
        Ok(self.state_of(table).table.take().is_some())
    }

    async fn shield(&mut self, table: &str, _: fn(&str) -> bool) -> Result<(), netlink::Error> {
        let mut state = self.state_of(table);
        state.copies += 1;
        state.shield_elements = state.elements.clone();
        if state.cannot_shield { Err(refusal(nix::libc::EINVAL)) } else { Ok(()) }
    }

    fn has_shield(&self, table: &str) -> bool {
        let state = self.state_of(table);
        state.copies > 0 && !state.cannot_shield
    }

    async fn elements(&mut self, table: &str, set: &str) -> Result<Vec<Vec<u8>>, netlink::Error> {
        let mut state = self.state.borrow_mut();
        state.element_dumps += 1;
        if let Some(left) = state.interruptions.checked_sub(1) {
            state.interruptions = left;
            return Err(netlink::Error::Interrupted);
        }
        Ok(state.elements_of(table)?.iter().filter(|(name, _)| name == set).map(|(_, key)| key.clone()).collect())
    }

    fn change_elements(&mut self, table: &str, changes: &[ElementChange]) -> Result<(), netlink::Error> {
        let mut state = self.state.borrow_mut();
        state.element_writes += changes.len();
        for ElementChange { set, key, is_wanted } in changes {
            let element = (set.to_string(), key.clone());
            if *is_wanted {
                state.elements_of(table)?.insert(element);
            } else if !state.elements_of(table)?.remove(&element) {
                return Err(refusal(nix::libc::ENOENT));
            }
        }
        Ok(())
    }

    async fn touched<'a>(&mut self, names: &[&'a str]) -> Vec<&'a str> {
        self.touched.notified().await;
        names.to_vec()
    }
}
