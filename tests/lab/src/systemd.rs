//! Real systemd as process 1 of a container. Needs root.

use std::fs;
use std::path::Path;

use crate::process::{Output, Process, read, run, write};
use crate::wait::{wait, wait_for};

pub struct Systemd {
    init: String,
    // Fields drop in order, and a control group can go only after its processes.
    _nspawn: Process,
    _groups: ControlGroups,
}

impl Systemd {
    /// `script` must end by executing `systemd-nspawn` with [`Systemd::FLAGS`]; `launch` starts a command.
    pub fn boot(script: &str, launch: impl FnOnce(&str) -> Process) -> Systemd {
        let groups = ControlGroups::new();
        let join: String = groups.0.iter().map(|group| format!("echo 0 > {group}/cgroup.procs\n")).collect();
        let nspawn = launch(&format!("sh -e {}", script_file(&(join + script))));
        let init = wait_for("systemd to start", || {
            assert!(nspawn.is_running(), "systemd-nspawn has exited");
            let children = read(&format!("/proc/{0}/task/{0}/children", nspawn.pid()));
            children.split(' ').find(|pid| read(&format!("/proc/{pid}/comm")) == "systemd\n").map(String::from)
        });
        let systemd = Systemd { init, _nspawn: nspawn, _groups: groups };
        wait("the boot to end", || systemd.run("systemctl is-active basic.target").ok());
        systemd
    }

    pub const FLAGS: &str = "--register=no --keep-unit --console=pipe --link-journal=no --boot";

    /// Runs a script in the container, as root.
    pub fn run(&self, script: &str) -> Output {
        let shell = "env -i HOME=/root PATH=/usr/sbin:/usr/bin sh -ec";
        run(&format!("nsenter --all --target {} {shell} \"$(cat {})\"", self.init, script_file(script)))
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        // Process 1 takes all others with it.
        run(&format!("kill -KILL {}", self.init));
    }
}

fn script_file(script: &str) -> String {
    write(&format!("scripts/{:016x}.sh", fastrand::u64(..)), script)
}

/// New groups in the hierarchies that systemd manages, so that two containers never share one.
struct ControlGroups(Vec<String>);

impl ControlGroups {
    fn new() -> ControlGroups {
        let name = format!("kube-node-agent-test-{}", read("/proc/sys/kernel/random/uuid").trim());
        let unified = if Path::new("/sys/fs/cgroup/unified").exists() { "/unified" } else { "" };
        let create = |line: &str| {
            let (hierarchy, parent) = match line.splitn(3, ':').collect::<Vec<_>>()[1..] {
                ["", parent] => (unified, parent),
                ["name=systemd", parent] => ("/systemd", parent),
                _ => return None,
            };
            let group = format!("/sys/fs/cgroup{hierarchy}{parent}/{name}");
            fs::create_dir(&group).ok().map(|()| group)
        };
        ControlGroups(read("/proc/self/cgroup").lines().filter_map(create).collect())
    }
}

impl Drop for ControlGroups {
    fn drop(&mut self) {
        for group in &self.0 {
            run(&format!("for try in $(seq 50); do find {group} -depth -type d -delete && break; sleep 0.1; done"));
        }
    }
}
