//! `doctor`: what is wrong with this host's set-up, and what to type about it.

use std::path::PathBuf;

use super::output::{Format, json, show, table};
use crate::base::failure::Failure;
use crate::base::text::printable;
use crate::config::Config;
use crate::doctor::{self, Check, Status};

pub async fn print(config: Result<Config, Failure>, file: PathBuf, format: Format) -> Result<(), Failure> {
    let report = doctor::examine(config.map_err(|failure| failure.to_string()), &file).await;
    show(&match format {
        Format::Json => json(&report)?,
        Format::Table => as_table(&report.checks),
    })?;
    if let Some(why) = report.bad_config {
        return Err(Failure::Config(why));
    }
    let failed = report.checks.iter().filter(|check| check.status == Status::Fail).count();
    if failed > 0 {
        return Err(Failure::Other(format!("{failed} of {} checks failed", report.checks.len())));
    }
    Ok(())
}

/// Remedies follow the table on lines of their own, so that they can be pasted.
fn as_table(checks: &[Check]) -> String {
    let status = |check: &Check| match check.status {
        Status::Pass => "pass",
        Status::Fail => "FAIL",
        Status::Skip => "skip",
    };
    let rows = checks.iter().map(|check| [check.name, status(check), &check.detail].map(str::to_owned));
    let mut text = table(["CHECK", "STATUS", "DETAIL"], rows);
    let mut remedies: Vec<(Vec<&str>, &str)> = Vec::new();
    for check in checks.iter().filter(|check| !check.remedy.is_empty()) {
        match remedies.iter_mut().find(|(_, remedy)| *remedy == check.remedy) {
            Some((names, _)) => names.push(check.name),
            None => remedies.push((vec![check.name], &check.remedy)),
        }
    }
    for (names, remedy) in remedies {
        text += &format!("\n# Remedy for {}\n", names.join(", "));
        text.extend(remedy.lines().map(|line| printable(line) + "\n"));
    }
    text
}
