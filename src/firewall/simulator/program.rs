//! Runs a program that lists or edits rules.

use std::io;
use std::time::Duration;

use tokio::process::Command;

use crate::base::child;

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its listing is too long")]
    TooLong,
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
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
        outcome => outcome?,
    };
    if !ended.status.success() {
        return Err(Error::Refused(String::from_utf8_lossy(&ended.stderr).trim().to_owned()));
    }
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}
