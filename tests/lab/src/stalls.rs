//! Things that hang: a webhook, the reader of a log, and a mount.

use std::net::TcpListener;
use std::time::Instant;

use serde_json::{Value, json};

use crate::cluster::{Cluster, fresh_name};
use crate::host::Host;
use crate::process::{Process, Signal};
use crate::wait::wait;

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// A fail-open webhook that never answers, so that each write takes its whole timeout. It spares the administrator.
pub struct DeadWebhook {
    name: String,
    _listener: TcpListener,
}

impl DeadWebhook {
    /// Returns once it holds up the writes of these resources.
    pub fn install(cluster: &Cluster, resources: &[&str], seconds: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let name = format!("dead-{}", fresh_name());
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources});
        let applies = "request.dryRun || !('system:masters' in request.userInfo.groups)";
        let webhook = json!({
            "name": "dead.lab.example", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
            "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap())},
            "failurePolicy": "Ignore", "timeoutSeconds": seconds,
            "matchConditions": [{"name": "others", "expression": applies}],
        });
        cluster.create(WEBHOOKS, &json!({"metadata": {"name": name}, "webhooks": [webhook]}));
        wait("the webhook to count", || {
            let began = Instant::now();
            cluster.api("POST", "/api/v1/nodes?dryRun=All", &json!({"metadata": {"name": "trial"}}));
            began.elapsed().as_secs() >= seconds
        });
        Self { name, _listener: listener }
    }

    pub fn remove(self, cluster: &Cluster) {
        assert_eq!(cluster.api("DELETE", &format!("{WEBHOOKS}/{}", self.name), &Value::Null).0, 200);
    }
}

/// A pipe for a program's standard error, whose reader can stall.
pub struct LogPipe {
    pub path: String,
    /// Its log has what came through.
    pub reader: Process,
}

impl LogPipe {
    pub fn new(host: &Host) -> Self {
        let path = format!("{}/log-{}", host.dir, fresh_name());
        host.sh(&format!("mkfifo {path}"));
        Self { reader: host.start("agent", &format!("cat 0<>{path}")), path }
    }

    /// Stops the reader and fills the pipe, so that the next write blocks.
    pub fn stall(&self, host: &Host) {
        self.reader.signal(Signal::SIGSTOP);
        for size in [4096, 1] {
            host.run(&format!("yes '' | dd of={} oflag=nonblock iflag=fullblock bs={size} count=70000", self.path));
        }
    }

    pub fn resume(&self) {
        // With no reader, the next program would hang as it opens the pipe.
        assert_eq!(self.reader.exit_code(), None, "the reader of {} has ended", self.path);
        self.reader.signal(Signal::SIGCONT);
    }
}

/// Covers directories with a FUSE mount that no one serves, where every call waits until this is dropped.
pub struct HungMounts<'a> {
    host: &'a Host,
    directories: Vec<String>,
    holder: Process,
}

impl<'a> HungMounts<'a> {
    pub fn over(host: &'a Host, directories: &[&str]) -> Self {
        let mut script = String::new();
        for (directory, descriptor) in directories.iter().zip(3..) {
            let options = format!("fd={descriptor},rootmode=40000,user_id=0,group_id=0");
            script += &format!("exec {descriptor}<>/dev/fuse; mount -cin -t fuse -o {options} hung {directory}; ");
        }
        let holder = host.start("mounts", &format!("sh -ec '{script}echo mounted; exec sleep 600'"));
        holder.wait_for_log("mounted");
        Self { host, directories: directories.iter().map(|it| it.to_string()).collect(), holder }
    }
}

impl Drop for HungMounts<'_> {
    fn drop(&mut self) {
        self.holder.kill();
        self.host.run(&format!("umount -cil {}", self.directories.join(" ")));
    }
}
