//! Runs another program, within a deadline and a limit on what it prints.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::disk;

/// On drop, kills the process group of a program that has not finished.
struct Running {
    child: Child,
    group: Option<Pid>,
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(group) = self.group {
            killpg(group, Signal::SIGKILL).ok();
        }
    }
}

/// Fails with `TimedOut` past the deadline, and with `FileTooLarge` past `limit` bytes on either stream.
pub async fn output(mut command: Command, deadline: Duration, limit: u64) -> io::Result<Output> {
    command.stdin(Stdio::null()).stderr(Stdio::piped()).process_group(0);
    collect(command, deadline, limit).await
}

/// As [`output`], for a program that reads `input`.
pub async fn output_for(mut command: Command, input: &str, deadline: Duration, limit: u64) -> io::Result<Output> {
    let file = File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC)?);
    file.write_all_at(input.as_bytes(), 0)?;
    command.stdin(file).stderr(Stdio::piped()).process_group(0);
    collect(command, deadline, limit).await
}

/// As [`output`], for a program that may leave a daemon behind, which would hold a pipe for standard error open.
pub async fn standard_output(mut command: Command, deadline: Duration, limit: u64) -> io::Result<Output> {
    command.stdin(Stdio::null()).stderr(Stdio::null()).process_group(0);
    collect(command, deadline, limit).await
}

/// As [`output`], for a program that talks to the person at the terminal, and so must stay in our process group.
pub async fn output_at_terminal(mut command: Command, deadline: Duration, limit: u64) -> io::Result<Output> {
    command.stdin(Stdio::inherit()).stderr(Stdio::inherit());
    collect(command, deadline, limit).await
}

async fn collect(mut command: Command, deadline: Duration, limit: u64) -> io::Result<Output> {
    command.stdout(Stdio::piped()).kill_on_drop(true);
    let program = PathBuf::from(command.as_std().get_program());
    // Starting a program reads its file.
    let start = move || {
        let child = command.spawn()?;
        let group = child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw);
        io::Result::Ok(Running { child, group })
    };
    let mut running = disk::run(&program, start).await??;
    let (stdout, stderr) = (running.child.stdout.take(), running.child.stderr.take());
    let whole = async {
        let (stdout, stderr) = tokio::try_join!(read(stdout, limit), read(stderr, limit))?;
        io::Result::Ok(Output { status: running.child.wait().await?, stdout, stderr })
    };
    let Ok(outcome) = tokio::time::timeout(deadline, whole).await else {
        let why = format!("it had not finished after {} s, and was ended", deadline.as_secs());
        return Err(io::Error::new(io::ErrorKind::TimedOut, why));
    };
    if outcome.is_ok() {
        running.group = None;
    }
    outcome
}

async fn read(stream: Option<impl AsyncRead + Unpin>, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream
        && stream.take(limit + 1).read_to_end(&mut bytes).await? as u64 > limit
    {
        let why = format!("it prints more than the limit of {} KiB", limit / 1024);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::testing::Scratch;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[tokio::test]
    async fn both_streams_and_the_status_come_back_within_the_limit() {
        let ended = output(shell("printf out; printf err >&2; exit 3"), Duration::from_secs(60), 3).await.unwrap();
        assert_eq!((ended.status.code(), &ended.stdout[..], &ended.stderr[..]), (Some(3), &b"out"[..], &b"err"[..]));
        for script in ["yes", "yes >&2"] {
            let error = output(shell(script), Duration::from_secs(60), 4096).await.unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::FileTooLarge, "{script}");
        }
    }

    #[tokio::test]
    async fn a_program_that_overruns_is_ended_with_its_children() {
        let scratch = Scratch::new();
        let pipe = scratch.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let script = format!("exec 3> {}; sleep 600 & wait", pipe.display());
        // The pipe reaches its end only when the last process that holds it has gone.
        let all_gone = tokio::task::spawn_blocking(move || std::fs::read(pipe));
        let error = output(shell(&script), Duration::from_secs(2), 4096).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        tokio::time::timeout(Duration::from_secs(60), all_gone).await.unwrap().unwrap().unwrap();
    }
}
