//! `cleanup`: takes back what the agent made on this host.

use super::output::show;
use crate::agent::lock;
use crate::base::failure::Failure;
use crate::base::text::printable;
use crate::config::Config;
use crate::membership;

pub async fn run(config: &Config) -> Result<(), Failure> {
    let lock = lock::take("nothing was removed. Stop it first, as with `systemctl stop kube-node-agent`").await?;
    let lines = membership::cleanup(config, &lock).await;
    if lines.is_empty() {
        return show("nothing to remove\n");
    }
    print(lines, "cleanup")
}

/// Fails if anything could not be done.
pub fn print(lines: Vec<membership::Line>, command: &str) -> Result<(), Failure> {
    show(&lines.iter().flatten().map(|line| printable(line) + "\n").collect::<String>())?;
    match lines.into_iter().filter_map(Result::err).inspect(|failure| tracing::error!("{failure}")).count() {
        0 => Ok(()),
        left => Err(Failure::Other(format!("{left} left in place; fix the causes above and run {command} again"))),
    }
}
