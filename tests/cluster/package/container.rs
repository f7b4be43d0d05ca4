//! Real systemd as process 1, on a lab host's network. It sees the machine's /usr through an overlay in memory.

use std::fs;
use std::path::Path;

use lab::*;

pub struct Container {
    /// Its files, except for /usr and /run.
    pub root: String,
    init: String,
    // Fields drop in order, and a control group can go only after its processes.
    _nspawn: Process,
    _groups: ControlGroups,
}

impl Container {
    pub fn boot(host: &Host) -> Container {
        let (root, name) = (format!("{}/root", host.dir), &host.name);
        let groups = ControlGroups::new();
        let join: String = groups.0.iter().map(|group| format!("echo 0 > {group}/cgroup.procs\n")).collect();
        let script = format!(
            "{join}
             mkdir -p {root} {root}.upper {root}.work; mount --bind {root} {root}; cd {root}
             mkdir -p usr root var/log var/cache/apt/archives/partial var/lib/apt/lists var/lib/dpkg/info var/lib/dpkg/updates
             cp -a {dir}/etc .; mkdir -p etc/apt/apt.conf.d etc/apt/preferences.d; echo {name} > etc/hostname
             cp /var/lib/dpkg/status var/lib/dpkg/
             for link in bin sbin lib lib64; do ln -s usr/$link $link; done
             mount -t overlay -o lowerdir=/usr,upperdir={root}.upper,workdir={root}.work overlay usr
             # Container images use this file to keep packages from starting and stopping services.
             rm -f usr/sbin/policy-rc.d
             exec systemd-nspawn --directory={root} --machine={name} --network-namespace-path=/run/netns/{name} \
                 --capability=CAP_NET_ADMIN --register=no --keep-unit --console=pipe --resolv-conf=off --timezone=off --link-journal=no \
                 --boot -- systemd.unit=basic.target",
            dir = host.dir
        );
        let nspawn = start("nspawn", &format!("unshare --mount sh -e {}", write(&format!("{root}.sh"), script)));
        let init = wait_for("systemd to start", || {
            assert!(nspawn.is_running(), "systemd-nspawn has exited");
            let children = read(&format!("/proc/{0}/task/{0}/children", nspawn.pid()));
            children.split(' ').find(|pid| read(&format!("/proc/{pid}/comm")) == "systemd\n").map(String::from)
        });
        let container = Container { root, init, _nspawn: nspawn, _groups: groups };
        wait("the boot to end", || container.run("systemctl is-active basic.target").ok());
        container
    }

    /// Runs a script as root, in /root.
    pub fn run(&self, script: &str) -> Output {
        self.write("/root/.script", format!("cd\n{script}"));
        run(&format!(
            "nsenter --all --target {} env -i HOME=/root PATH=/usr/sbin:/usr/bin sh -e /root/.script",
            self.init
        ))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.run(script);
        assert!(output.ok(), "{script}\n{output:?}\n{}", self.run("journalctl --lines 30").stdout);
        output.stdout.trim().to_owned()
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        write(&format!("{}{path}", self.root), contents);
    }

    pub fn has(&self, path: &str) -> bool {
        self.run(&format!("test -e {path} || test -L {path}")).ok()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        write("logs/journal.log", self.run("journalctl").stdout);
        // Process 1 takes all others with it.
        run(&format!("kill -KILL {}", self.init));
    }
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
