//! Lists, replaces and removes one of the agent's tables, with the `nft` program.

use nix::errno::Errno;

use super::program;
use crate::netlink;
use crate::netlink::Nftables;

const OUTPUT_LIMIT: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the nft program is not installed; install the nftables package")]
    Missing,
    #[error("nft failed: {0}")]
    Failed(String),
    #[error("cannot list the tables of nftables: {0}")]
    Unread(netlink::Error),
}

async fn run(arguments: &[&str], input: &str) -> Result<String, Error> {
    program::feed("nft", arguments, input, OUTPUT_LIMIT).await.map_err(|error| match error {
        program::Error::Missing => Error::Missing,
        other => Error::Failed(other.to_string()),
    })
}

/// An `inet` table as nft prints it, without the elements of its sets, or `None` if there is none.
pub async fn list_table(name: &str) -> Result<Option<String>, Error> {
    let failure = match run(&["--terse", "list", "table", "inet", name], "").await {
        Ok(listing) => return Ok(Some(listing)),
        Err(failure) => failure,
    };
    // nft exits alike for every failure, so only the list of tables tells whether this one is absent.
    let tables = run(&["list", "tables", "inet"], "").await?;
    if tables.lines().any(|line| line.split(' ').nth(2) == Some(name)) { Err(failure) } else { Ok(None) }
}

/// One transaction, so no packet meets a half-made table.
pub async fn replace_table(name: &str, definition: &str) -> Result<(), Error> {
    load(&format!("add table inet {name}\ndelete table inet {name}\n{definition}")).await
}

pub async fn load(script: &str) -> Result<(), Error> {
    run(&["--file", "-"], script).await.map(drop)
}

/// Says whether there was a table to remove.
pub async fn remove_table(name: &str) -> Result<bool, Error> {
    // Netlink answers where there is no nft program, and spares running one at every start.
    let is_present = match async { Nftables::open()?.tables().await }.await {
        Ok(tables) => tables.iter().any(|table| table.family.is_none() && table.name == name),
        // The kernel has no nftables.
        Err(error) if [Errno::EPROTONOSUPPORT, Errno::EOPNOTSUPP, Errno::EINVAL].into_iter().any(|it| error.is(it)) => {
            false
        }
        Err(error) => return Err(Error::Unread(error)),
    };
    if !is_present {
        return Ok(false);
    }
    run(&["delete", "table", "inet", name], "").await?;
    Ok(true)
}
