//! `completions`: the script that teaches a shell this command line.

use clap::Command;
use clap_complete::Shell;

use super::output::show;
use crate::base::failure::Failure;

pub fn print(mut command: Command, shell: Shell) -> Result<(), Failure> {
    let name = command.get_name().to_owned();
    let mut script: Vec<u8> = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    show(&String::from_utf8_lossy(&script))
}
