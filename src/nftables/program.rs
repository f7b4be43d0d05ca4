//! Runs `nft`, or one of the iptables programs.

use std::io;
use std::time::Duration;

use tokio::process::Command;

use crate::base::child;

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its listing is too long")]
    TooLong,
    #[error("it is not installed")]
    Missing,
    #[error("{0}")]
    Failed(String),
}

/// What the program prints, if that is less than `limit` bytes.
pub async fn output(program: &str, arguments: &[&str], limit: u64) -> Result<String, Error> {
    feed(program, arguments, "", limit).await
}

/// As [`output`], for a program that reads `input`.
pub async fn feed(program: &str, arguments: &[&str], input: &str, limit: u64) -> Result<String, Error> {
    let mut command = Command::new(program);
    command.args(arguments).env("LC_ALL", "C");
    let ended = match child::output_for(command, input, DEADLINE, limit).await {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(Error::TooLong),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Error::Missing),
        outcome => outcome.map_err(|error| Error::Failed(error.to_string()))?,
    };
    if !ended.status.success() {
        // nft goes on to quote its input.
        let complaint = String::from_utf8_lossy(&ended.stderr);
        return Err(Error::Failed(complaint.lines().next().unwrap_or_default().to_owned()));
    }
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}
