//! Runs a test or a program again in namespaces that have no link to the machine's network.

use std::io::{BufRead, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio, exit};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, io, thread};

use crate::cni::CNI_PLUGINS;
use crate::process::{self, sh};

/// The lab's scratch directory: a tmpfs that every host sees at this path.
pub const DIR: &str = "/run/lab";

const OUTER_NETWORK: &str = "LAB_OUTER_NETWORK";
const OUTER_USER: &str = "LAB_OUTER_USER";
const PASSED: &str = "lab: passed";
const TIME_IS_OVER: &str = "lab: the time limit";
const CAUSE_LINES: usize = 6;
const DEFAULT_SECONDS: u64 = 420;

static SEALED: AtomicBool = AtomicBool::new(false);

/// Runs `body` in a seal of its own. It must be the whole of a `#[test]` function.
pub fn sealed(body: impl FnOnce()) {
    sealed_for(DEFAULT_SECONDS, body);
}

/// As [`sealed`], for what a user namespace cannot do. Mark the test `#[ignore = "needs root"]`.
pub fn sealed_as_root(body: impl FnOnce()) {
    assert!(is_root(), "this test needs root");
    sealed(body);
}

/// As [`sealed`], with another hard time limit.
pub fn sealed_for(seconds: u64, body: impl FnOnce()) {
    if env::var_os(OUTER_NETWORK).is_some() {
        run_inside(seconds, body);
        return println!("\n{PASSED}");
    }
    let test = thread::current().name().expect("the test runner names its threads").to_owned();
    let (reader, writer) = io::pipe().unwrap();
    let mut child = again(seconds)
        .args(["--exact", &test, "--include-ignored", "--nocapture", "--quiet"])
        .env("LAB_NAME", &test)
        .stdin(Stdio::null())
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .expect("setpriv, from util-linux");
    let lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
    let lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned()).inspect(|line| println!("{line}"));
    let lines = Vec::from_iter(lines);
    let status = child.wait().unwrap();
    // The logs follow the cause, so that is said again for whoever sees only the end.
    let cause = lines.iter().skip_while(|line| !line.contains("panicked at") && !line.contains(TIME_IS_OVER));
    let cause = String::from_iter(cause.take(CAUSE_LINES).map(|line| format!("\n{line:.400}")));
    assert!(status.success() && lines.iter().any(|line| line == PASSED), "the sealed test failed ({status}){cause}");
}

/// Runs `body` in a seal and exits. It must be the whole of a `main` function.
pub fn sealed_main(seconds: u64, body: impl FnOnce()) -> ! {
    if env::var_os(OUTER_NETWORK).is_some() {
        run_inside(seconds, body);
        exit(0);
    }
    let status = again(seconds).args(env::args_os().skip(1)).status().expect("setpriv, from util-linux");
    exit(status.code().unwrap_or(1))
}

/// Whether the lab was started by the real root user.
pub fn is_root() -> bool {
    env::var(OUTER_USER).map_or_else(|_| nix::unistd::geteuid().is_root(), |user| user == "0")
}

pub(crate) fn assert_sealed() {
    assert!(SEALED.load(Ordering::Relaxed), "the lab changes networks and mounts: use it inside lab::sealed");
}

fn network_namespace() -> String {
    fs::read_link("/proc/self/ns/net").unwrap().display().to_string()
}

/// This program in new namespaces. Each link of the chain dies with its parent, and the kernel ends the rest.
fn again(seconds: u64) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig=KILL", "timeout", "--foreground", "--signal=KILL", &(seconds + 20).to_string()]);
    command.args(["setpriv", "--pdeathsig=KILL", "unshare"]);
    if !is_root() {
        command.args(["--user", "--map-root-user"]);
    }
    command.args(["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]);
    // The shell stays as process 1, to reap orphans.
    command.args(["sh", "-c", r#""$@"; exit $?"#, "sh"]).arg(env::current_exe().unwrap());
    command.env(OUTER_NETWORK, network_namespace()).env(OUTER_USER, nix::unistd::geteuid().to_string());
    command.env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default()));
    for name in ["http_proxy", "https_proxy", "all_proxy", "kubeconfig", "notify_socket", "journal_stream"] {
        command.env_remove(name).env_remove(name.to_uppercase());
    }
    command
}

fn run_inside(seconds: u64, body: impl FnOnce()) {
    assert_ne!(env::var(OUTER_NETWORK).unwrap(), network_namespace(), "still on the machine's network");
    assert_eq!(nix::unistd::getppid().as_raw(), 1, "not in a seal: unset {OUTER_NETWORK}");
    SEALED.store(true, Ordering::Relaxed);
    // Shared from here on, so that hosts see the network namespaces that are made after them.
    sh(&format!("mount -t tmpfs -o mode=755 tmpfs /run && mount --make-rshared /run && mkdir -p {DIR}/logs"));
    sh("ip link set lo up");
    hide_plugin_directories();
    thread::spawn(move || {
        thread::sleep(Duration::from_secs(seconds));
        eprintln!("{TIME_IS_OVER} of {seconds} s is over");
        fail();
    });
    if catch_unwind(AssertUnwindSafe(body)).is_err() {
        fail();
    }
    keep_logs();
}

/// The agent installs itself in these, which must not be the machine's. The rest of /opt may hold the toolchain.
fn hide_plugin_directories() {
    sh(&format!(
        r#"mkdir -p /run/opt/cni {CNI_PLUGINS}
           for entry in /opt/*; do
               if [ -d "$entry" ] && [ "$entry" != /opt/cni ]; then mkdir "/run$entry"; mount --rbind "$entry" "/run$entry"; fi
           done
           mount --rbind /run/opt /opt
           [ ! -d /usr/lib/cni ] || mount --bind /usr/lib/cni {CNI_PLUGINS}
           for packaged in /usr/lib/cni /usr/libexec/cni; do [ ! -d $packaged ] || mount -t tmpfs -o ro tmpfs $packaged; done"#
    ));
}

fn fail() -> ! {
    process::print_log_tails();
    keep_logs();
    exit(1)
}

fn keep_logs() {
    if let Ok(folder) = env::var("LAB_LOGS") {
        let folder = format!("{folder}/{}", env::var("LAB_NAME").unwrap_or_default().replace("::", "."));
        process::run(&format!("mkdir -p '{folder}' && cp {DIR}/logs/* '{folder}'"));
    }
}
