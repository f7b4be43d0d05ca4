//! Cloud routes, and machines that are stopped or gone. Nothing here knows which cloud it is: each implements [`Cloud`].

mod interface;
mod machines;
mod node;
mod node_writer;
mod pass;
mod routes;
mod table_writer;
mod task;
#[cfg(test)]
mod tests;

pub use interface::{Cloud, CloudError, Failure, Interface, Machine, MachineState, Route, Write};
pub use task::{preview, run};
