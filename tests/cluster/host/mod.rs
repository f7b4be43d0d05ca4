//! Setting a host up for pods, and taking that back.

mod defaults;
mod leftovers;
mod pods;
mod tasks;
