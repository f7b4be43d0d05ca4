//! Real systemd as process 1, on a lab host's network. It sees the machine's /usr through an overlay in memory.

use lab::*;

pub struct Container {
    /// Its files, except for /usr and /run.
    pub root: String,
    systemd: Systemd,
}

impl Container {
    pub fn boot(host: &Host) -> Container {
        let (root, name) = (format!("{}/root", host.dir), &host.name);
        let script = format!(
            "mkdir -p {root} {root}.upper {root}.work; mount --bind {root} {root}; cd {root}
             mkdir -p usr root var/log var/cache/apt/archives/partial var/lib/apt/lists var/lib/dpkg/info var/lib/dpkg/updates
             cp -a {dir}/etc .; mkdir -p etc/apt/apt.conf.d etc/apt/preferences.d; echo {name} > etc/hostname
             cp /var/lib/dpkg/status var/lib/dpkg/
             for link in bin sbin lib lib64; do ln -s usr/$link $link; done
             mount -t overlay -o lowerdir=/usr,upperdir={root}.upper,workdir={root}.work overlay usr
             # Container images use this file to keep packages from starting and stopping services.
             rm -f usr/sbin/policy-rc.d
             exec systemd-nspawn --directory={root} --machine={name} --network-namespace-path=/run/netns/{name} \
                 --capability=CAP_NET_ADMIN --resolv-conf=off --timezone=off {flags} -- systemd.unit=basic.target",
            dir = host.dir,
            flags = Systemd::FLAGS
        );
        Container {
            root,
            systemd: Systemd::boot(&script, |command| start("nspawn", &format!("unshare --mount {command}"))),
        }
    }

    /// Runs a script as root, in /root.
    pub fn run(&self, script: &str) -> Output {
        self.systemd.run(&format!("cd\n{script}"))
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
    }
}
