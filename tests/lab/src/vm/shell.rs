//! Commands in a virtual machine. Scripts and their output pass through the lab's directory; the serial port
//! carries only a script's name one way and its exit code the other.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::process::{Output, Signal, new_log, read, wait_for_line, write};
use crate::seal::DIR;
use crate::wait::wait_for;

/// For the boot and for each script. `ufw reload` takes half a minute on a core of its own, and a guest may get a sixth
/// of one.
const TIME_LIMIT: Duration = Duration::from_secs(420);

pub struct Shell {
    /// Held from a script's start to its end, since the guest runs one at a time.
    port: Mutex<BufReader<UnixStream>>,
}

impl Shell {
    /// Returns when the guest has booted.
    pub fn connect(socket: &str) -> Self {
        let stream = wait_for("qemu to listen", || UnixStream::connect(socket).ok());
        stream.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        let mut port = BufReader::new(stream);
        exit_code(&mut port, "its boot");
        Self { port: Mutex::new(port) }
    }

    pub fn run(&self, script: &str) -> Output {
        let job = new_job();
        write(&format!("{job}.sh"), script);
        let mut port = self.port.lock().unwrap();
        writeln!(port.get_mut(), "{job}").expect("a running virtual machine");
        let code = exit_code(&mut port, script);
        Output { code, stdout: read(&format!("{job}.out")), stderr: read(&format!("{job}.err")), script: script.into() }
    }

    pub fn start(&self, name: &str, command: &str) -> VmProcess<'_> {
        let log = new_log(name);
        let pid_file = write(&format!("{}.pid", new_job()), "");
        let exit_file = format!("{pid_file}.exit");
        let watched = format!("env {command} & echo $! >{pid_file}; wait $!; echo $? >{exit_file}");
        self.run(&format!("set +e; ({watched}) >{log} 2>&1 &")).success();
        let pid = wait_for("a process ID", || read(&pid_file).trim().parse().ok());
        VmProcess { shell: self, pid, log, exit_file }
    }
}

/// A fresh path under the lab's directory, less its extension.
fn new_job() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{DIR}/vm-jobs/{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

fn exit_code(port: &mut BufReader<UnixStream>, awaited: &str) -> i32 {
    let mut line = String::new();
    let outcome = port.read_line(&mut line);
    let Ok(code) = line.trim().parse() else {
        panic!("the virtual machine stopped or hung ({outcome:?}, {line:?}) before the end of: {awaited}")
    };
    code
}

/// As a [`crate::Process`], in a virtual machine. Dropping it kills it.
#[must_use = "dropping a VmProcess kills it"]
pub struct VmProcess<'a> {
    shell: &'a Shell,
    pid: u32,
    log: String,
    exit_file: String,
}

impl VmProcess<'_> {
    /// In the guest.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&self, signal: Signal) {
        if self.is_running() {
            self.shell.run(&format!("kill -{} {}", signal as i32, self.pid));
        }
    }

    /// Sends SIGTERM and returns the exit code.
    #[track_caller]
    pub fn stop(&self) -> i32 {
        self.signal(Signal::SIGTERM);
        wait_for(&format!("the end of the process behind {}", self.log), || self.exit_code())
    }

    /// The exit code, or 128 plus the signal, once the process has ended.
    pub fn exit_code(&self) -> Option<i32> {
        read(&self.exit_file).trim().parse().ok()
    }

    pub fn is_running(&self) -> bool {
        self.exit_code().is_none()
    }

    /// All that this process has printed.
    pub fn log(&self) -> String {
        read(&self.log)
    }

    /// Waits for a line that holds all these facts, and returns the first.
    #[track_caller]
    pub fn wait_for_line(&self, facts: &[&str]) -> String {
        wait_for_line(&self.log, facts, || self.exit_code())
    }
}

impl Drop for VmProcess<'_> {
    fn drop(&mut self) {
        // After a failure the guest may not answer, and the seal is about to end it anyway.
        if !std::thread::panicking() {
            self.signal(Signal::SIGKILL);
        }
    }
}
