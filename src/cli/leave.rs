//! `leave`: retires this host, and says what is left for an administrator.

use std::path::Path;

use super::cleanup;
use crate::base::failure::Failure;
use crate::config::Config;
use crate::membership;

pub async fn run(config: &Config, config_file: &Path) -> Result<(), Failure> {
    let report = membership::leave(config, config_file).await;
    let mut lines = report.lines;
    lines.extend(report.left_to_do.iter().map(|task| Ok(format!("left to do: {task}"))));
    if lines.is_empty() {
        lines.push(Ok("nothing to undo".to_owned()));
    }
    cleanup::print(lines, "leave")
}
