//! The agent's unit, through `systemctl`.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use tokio::process::Command;

use crate::base::child;

pub const NAME: &str = "kube-node-agent.service";
/// A start waits for the network to be online, which systemd gives up on after two minutes.
const DEADLINE: Duration = Duration::from_secs(150);
const OUTPUT_LIMIT: u64 = 1 << 20;

async fn run(program: &str, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(program);
    command.args(arguments);
    let failure = |why: &str| format!("`{program} {}` failed: {why}", arguments.join(" "));
    let output = child::output(command, DEADLINE, OUTPUT_LIMIT).await.map_err(|error| failure(&error.to_string()))?;
    if !output.status.success() {
        return Err(failure(String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// `None` where systemd does not run.
async fn property(unit: &str, name: &str) -> Result<Option<String>, String> {
    match run("systemctl", &["show", "--value", "--property", name, unit]).await {
        Err(_) if !Path::new("/run/systemd/system").exists() => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub async fn is_installed() -> Result<bool, String> {
    Ok(property(NAME, "LoadState").await?.is_some_and(|state| state != "not-found"))
}

pub async fn is_started_with(file: &Path) -> Result<bool, String> {
    Ok(property(NAME, "ExecStart").await?.is_some_and(|command| command.contains(&*file.to_string_lossy())))
}

pub async fn is_enabled(unit: &str) -> Result<bool, String> {
    Ok(property(unit, "UnitFileState").await?.is_some_and(|state| state == "enabled"))
}

pub async fn is_active() -> Result<bool, String> {
    Ok(property(NAME, "ActiveState").await?.is_some_and(|state| state == "active"))
}

/// The kubelet's command line, with its variables unexpanded.
pub async fn kubelet_command() -> Result<Option<String>, String> {
    let shown = property("kubelet.service", "ExecStart").await?.unwrap_or_default();
    Ok(shown.split(" ; ").find_map(|field| field.strip_prefix("argv[]=")).map(str::to_owned))
}

pub async fn restart() -> Result<(), String> {
    run("systemctl", &["restart", NAME]).await.map(drop)
}

pub async fn enable() -> Result<(), String> {
    run("systemctl", &["enable", NAME]).await.map(drop)
}

pub async fn enable_and_start() -> Result<(), String> {
    run("systemctl", &["enable", "--now", NAME]).await.map(drop)
}

pub async fn stop_and_disable() -> Result<(), String> {
    run("systemctl", &["disable", "--now", NAME]).await?;
    // Fails for a unit that has not failed and is no longer loaded.
    run("systemctl", &["reset-failed", NAME]).await.ok();
    Ok(())
}

pub async fn reload() -> Result<(), String> {
    run("systemctl", &["daemon-reload"]).await.map(drop)
}

/// The service's last error in the journal, which is why it ended if it did.
pub async fn last_error(since: Timestamp) -> Option<String> {
    run("journalctl", &["--sync"]).await.ok();
    let since = format!("--since=@{}", since.as_second());
    let query = ["--identifier=kube-node-agent", "--priority=err", "--lines=1", "--output=cat", "--quiet", &since];
    run("journalctl", &query).await.ok().filter(|line| !line.is_empty())
}
