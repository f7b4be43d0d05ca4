//! Shell commands, background processes and their logs.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{env, fmt};

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde_json::Value;

use crate::seal::{DIR, assert_sealed};
use crate::wait::{wait, wait_for};

/// Every log file, oldest first.
static LOGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The agent under test: `LAB_AGENT`, or the one that cargo built beside the running test or example.
pub fn agent_binary() -> String {
    let built_beside = || env::current_exe().unwrap().ancestors().nth(2).unwrap().join("kube-node-agent");
    let named = env::var_os("LAB_AGENT").or_else(|| env::var_os("CARGO_BIN_EXE_kube-node-agent"));
    let path = named.map_or_else(built_beside, |path| std::path::absolute(path).unwrap());
    assert!(path.exists(), "{} is missing: run `cargo build`", path.display());
    path.display().to_string()
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where the set-up scripts put what they download.
pub(crate) fn cache_dir() -> String {
    let cache = setting("XDG_CACHE_HOME").unwrap_or_else(|| format!("{}/.cache", env::var("HOME").unwrap()));
    format!("{cache}/kube-node-agent")
}

/// The path of etcd or a Kubernetes program, where `scripts/setup-kubernetes.sh` puts it.
pub fn program(name: &str) -> String {
    let folder = setting("K8S_BIN").unwrap_or_else(|| format!("{}/kubernetes-1.34.3/bin", cache_dir()));
    let path = std::path::absolute(Path::new(&folder).join(name)).unwrap();
    assert!(path.exists(), "{} is missing: run `make setup`", path.display());
    path.display().to_string()
}

/// Writes a file and the folders above it, and returns its path. A relative path is under [`DIR`].
pub fn write(path: &str, content: impl AsRef<[u8]>) -> String {
    let path = Path::new(DIR).join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    path.display().to_string()
}

/// A file's text, or nothing when there is no such file. A relative path is under [`DIR`].
pub fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(Path::new(DIR).join(path)).unwrap_or_default()).into_owned()
}

/// Runs a shell command beside the control plane and returns its output. It must succeed.
#[track_caller]
pub fn sh(script: &str) -> String {
    run(script).success()
}

/// Runs a shell command beside the control plane. It may fail.
pub fn run(script: &str) -> Output {
    Output::of(Command::new("sh"), script)
}

/// Starts one command in the background, beside the control plane.
pub fn start(name: &str, command: &str) -> Process {
    Process::start(Command::new("sh"), name, command)
}

/// What a finished command left.
pub struct Output {
    /// The exit code, or 128 plus the signal that ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub(crate) script: String,
}

impl Output {
    pub(crate) fn of(mut shell: Command, script: &str) -> Self {
        assert_sealed();
        let done = shell.args(["-ec", script]).stdin(Stdio::null()).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: code(done.status), stdout: text(&done.stdout), stderr: text(&done.stderr), script: script.into() }
    }

    pub fn ok(&self) -> bool {
        self.code == 0
    }

    /// Standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.ok(), "{self:?}");
        self.stdout
    }

    /// Standard output as JSON, whatever the exit code.
    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(value) = serde_json::from_str(&self.stdout) else { panic!("no JSON from {self:?}") };
        value
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` exited {}\n{}{}", self.script, self.code, self.stdout, self.stderr)
    }
}

fn code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
}

/// What a process has used so far.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub resident_mib: f64,
    pub peak_mib: f64,
    /// The part of resident memory that is not a mapped file.
    pub anonymous_mib: f64,
    pub cpu: Duration,
    /// That of the children that have ended, in steps of 10 ms.
    pub children_cpu: Duration,
    pub descriptors: usize,
}

/// A background process with a log of its own. Dropping it kills it.
#[must_use = "dropping a Process kills it"]
pub struct Process {
    child: Mutex<Child>,
    pid: u32,
    log: String,
}

impl Process {
    pub(crate) fn start(mut shell: Command, name: &str, command: &str) -> Self {
        assert_sealed();
        let log = new_log(name);
        let file = File::create(&log).unwrap();
        // Through env, so that the command may begin with variables.
        shell.args(["-c", &format!("exec env {command}")]).stdin(Stdio::null());
        let child = shell.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { pid: child.id(), child: Mutex::new(child), log }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&self, signal: Signal) {
        if self.is_running() {
            nix::sys::signal::kill(Pid::from_raw(self.pid as i32), signal).unwrap();
        }
    }

    /// Sends SIGTERM and returns the exit code.
    #[track_caller]
    pub fn stop(&self) -> i32 {
        self.signal(Signal::SIGTERM);
        self.wait_for_exit()
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap();
        let _ = child.kill().and_then(|()| child.wait());
    }

    /// The exit code, or 128 plus the signal, once the process has ended.
    pub fn exit_code(&self) -> Option<i32> {
        self.child.lock().unwrap().try_wait().unwrap().map(code)
    }

    pub fn is_running(&self) -> bool {
        self.exit_code().is_none()
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> i32 {
        wait_for(&format!("the end of the process behind {}", self.log), || self.exit_code())
    }

    /// All that this process has printed.
    pub fn log(&self) -> String {
        read(&self.log)
    }

    /// What it has printed after its first `length` bytes.
    pub fn log_from(&self, length: usize) -> String {
        let mut file = File::open(&self.log).unwrap();
        file.seek(SeekFrom::Start(length as u64)).unwrap();
        io::read_to_string(file).unwrap()
    }

    /// Leaves this log out of what a failure prints.
    pub(crate) fn forget_log(&self) {
        LOGS.lock().unwrap().retain(|log| *log != self.log);
    }

    /// How many lines of the log contain `text`.
    pub fn count_in_log(&self, text: &str) -> usize {
        self.count_lines(&[text])
    }

    /// How many lines of the log hold all these facts.
    pub fn count_lines(&self, facts: &[&str]) -> usize {
        lines_with(&self.log(), facts).count()
    }

    /// The lines that an agent has logged as warnings or errors.
    pub fn complaints(&self) -> Vec<String> {
        let is_complaint = |line: &&str| matches!(line.split(' ').nth(1), Some("WARN" | "ERROR"));
        self.log().lines().filter(is_complaint).map(String::from).collect()
    }

    /// Waits for a line that contains `text`, and returns the first.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.wait_for_line(&[text])
    }

    /// Waits for a line that holds all these facts, and returns the first.
    #[track_caller]
    pub fn wait_for_line(&self, facts: &[&str]) -> String {
        wait_for_line(&self.log, facts, || self.exit_code())
    }

    #[track_caller]
    pub fn usage(&self) -> Usage {
        assert!(self.is_running(), "the process behind {} has ended", self.log);
        let folder = format!("/proc/{}", self.pid);
        let number = |text: &str| text.split_whitespace().next().map_or(0, |word| word.parse::<u64>().unwrap());
        let status = read(&format!("{folder}/status"));
        let mib = |key| number(status.split_once(key).unwrap().1) as f64 / 1024.0;
        let threads = fs::read_dir(format!("{folder}/task")).unwrap().flatten();
        let nanoseconds = threads.map(|thread| number(&read(&format!("{}/schedstat", thread.path().display()))));
        let stat = read(&format!("{folder}/stat"));
        let children_ticks: u64 = stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2).map(number).sum();
        Usage {
            resident_mib: mib("VmRSS:"),
            peak_mib: mib("VmHWM:"),
            anonymous_mib: mib("RssAnon:"),
            cpu: Duration::from_nanos(nanoseconds.sum()),
            children_cpu: Duration::from_millis(10 * children_ticks),
            descriptors: fs::read_dir(format!("{folder}/fd")).unwrap().count(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn lines_with<'a>(log: &'a str, facts: &[&str]) -> impl Iterator<Item = &'a str> {
    log.lines().filter(|line| facts.iter().all(|fact| line.contains(fact)))
}

#[track_caller]
pub(crate) fn wait_for_line(log: &str, facts: &[&str], exit_code: impl Fn() -> Option<i32>) -> String {
    let find = || lines_with(&read(log), facts).next().map(String::from);
    wait(&format!("{facts:?} in {log}"), || exit_code().is_some() || find().is_some());
    let Some(line) = find() else { panic!("exited {:?} with no {facts:?} in {log}", exit_code()) };
    line
}

/// The path for a log whose end a failure prints.
pub(crate) fn new_log(name: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let log = format!("{DIR}/logs/{:03}-{name}.log", NEXT.fetch_add(1, Ordering::Relaxed));
    LOGS.lock().unwrap().push(log.clone());
    log
}

pub(crate) fn print_log_tails() {
    let logs = LOGS.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    for path in &logs[logs.len().saturating_sub(20)..] {
        let text = read(path);
        let lines: Vec<_> = text.lines().collect();
        let shown = if path.ends_with("-agent.log") { 40 } else { 4 };
        if !lines.is_empty() {
            eprintln!("--- {path}");
        }
        for line in &lines[lines.len().saturating_sub(shown)..] {
            eprintln!("{line:.400}");
        }
    }
    eprintln!("--- set LAB_LOGS=FOLDER to keep the whole logs");
}
