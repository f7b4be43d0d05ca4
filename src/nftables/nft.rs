//! Runs the `nft` program.

use std::io;
use std::time::Duration;

use tokio::process::Command;

use crate::base::child;

const DEADLINE: Duration = Duration::from_secs(20);
const OUTPUT_LIMIT: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the nft program is not installed; install the nftables package")]
    Missing,
    #[error("nft failed: {0}")]
    Failed(String),
}

pub async fn run(arguments: &[&str]) -> Result<String, Error> {
    run_with(arguments, "").await
}

async fn run_with(arguments: &[&str], input: &str) -> Result<String, Error> {
    let mut command = Command::new("nft");
    command.args(arguments).env("LC_ALL", "C");
    match child::output_for(command, input, DEADLINE, OUTPUT_LIMIT).await {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(output) => {
            let complaint = String::from_utf8_lossy(&output.stderr);
            Err(Error::Failed(complaint.lines().next().unwrap_or_default().to_owned()))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::Missing),
        Err(error) => Err(Error::Failed(error.to_string())),
    }
}

/// An `inet` table as nft prints it, without the elements of its sets, or `None` if there is none.
pub async fn list_table(name: &str) -> Result<Option<String>, Error> {
    let failure = match run(&["--terse", "list", "table", "inet", name]).await {
        Ok(listing) => return Ok(Some(listing)),
        Err(failure) => failure,
    };
    // nft exits alike for every failure, so only the list of tables tells whether this one is absent.
    let tables = run(&["list", "tables", "inet"]).await?;
    if tables.lines().any(|line| line.split(' ').nth(2) == Some(name)) { Err(failure) } else { Ok(None) }
}

/// One transaction, so no packet meets a half-made table.
pub async fn replace_table(name: &str, definition: &str) -> Result<(), Error> {
    run_with(&["--file", "-"], &format!("add table inet {name}\ndelete table inet {name}\n{definition}")).await?;
    Ok(())
}

/// Says whether there was a table to remove.
pub async fn remove_table(name: &str) -> Result<bool, Error> {
    if list_table(name).await?.is_none() {
        return Ok(false);
    }
    run(&["delete", "table", "inet", name]).await?;
    Ok(true)
}
