//! `controller`: runs it, or prints what it would change.

use super::output::show;
use crate::base::failure::Failure;
use crate::base::text::printable;
use crate::config::ControllerConfig;
use crate::controller;

pub async fn run(config: ControllerConfig, dry_run: bool) -> Result<(), Failure> {
    if !dry_run {
        return controller::run(config).await;
    }
    let lines = controller::dry_run(&config).await?;
    if lines.is_empty() {
        return show("nothing to change\n");
    }
    show(&String::from_iter(lines.iter().map(|line| printable(line) + "\n")))
}
