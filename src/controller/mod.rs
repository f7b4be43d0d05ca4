//! `controller`: the part of the job that no single host can do. It gives Nodes their pod CIDRs, keeps a cloud's routes
//! to them, and notices machines that are gone.

mod allocator;
mod aws;
mod cloud;
mod cluster;
mod dry_run;
mod election;
#[cfg(test)]
mod fake;
mod overview;
mod process;
mod settings;

pub use dry_run::dry_run;
pub use overview::Overview;
pub use process::run;

#[cfg(fuzzing)]
pub fn fuzz(text: &str) {
    aws::fuzz(text);
    allocator::fuzz(text);
}
