//! A kubeconfig's exec plugin. kube would run it with no deadline, and again for each new set of connections.

use std::io::{self, IsTerminal};
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, timeout_at};

use crate::base::child;
use crate::base::text::printable;

/// Shorter than the timeout of `run --once`, so that its error can name the plugin.
const DEADLINE: Duration = Duration::from_secs(25);
/// A person may have to log in.
const DEADLINE_AT_TERMINAL: Duration = Duration::from_secs(600);
const OUTPUT_LIMIT: u64 = 1 << 20;
/// The share of a credential's life after which the next is fetched, while the old one still serves.
const RENEWAL_SHARE: f64 = 0.8;
/// Applies even to a credential that has already expired by this host's clock.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);
/// After waiting this long for a new credential, a request uses the expired one: the server's clock may differ, and
/// the Lease must be renewed.
const WAIT_FOR_RENEWAL: Duration = Duration::from_secs(10);
/// Requests that waited for one run share its outcome.
const PAUSE_BETWEEN_RUNS: Duration = Duration::from_secs(1);

/// The `status` of an ExecCredential.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Issued {
    fn parse(output: &[u8]) -> Option<Issued> {
        #[derive(Deserialize)]
        struct ExecCredential {
            status: Issued,
        }
        // JSON is YAML too, and kubectl takes either.
        let mut issued = crate::base::yaml::parse::<ExecCredential>(output).ok()?.status;
        for part in [&mut issued.token, &mut issued.client_certificate_data, &mut issued.client_key_data] {
            part.take_if(|text| text.is_empty());
        }
        let has_certificate = issued.client_certificate_data.is_some();
        let is_whole = has_certificate == issued.client_key_data.is_some();
        if is_whole && (has_certificate || issued.token.is_some()) { Some(issued) } else { None }
    }

    pub fn put_into(&self, user: &mut AuthInfo) {
        if let Some(token) = &self.token {
            user.token = Some(token.clone().into());
        }
        if let (Some(certificate), Some(key)) = (&self.client_certificate_data, &self.client_key_data) {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
    }
}

struct Cached {
    issued: Rc<Issued>,
    received_at: Instant,
    /// Absent for a credential that lasts until the server rejects it.
    life: Option<Duration>,
}

impl Cached {
    fn has_lived(&self, share: f64) -> bool {
        self.life.is_some_and(|life| self.received_at.elapsed() >= life.mul_f64(share))
    }
}

/// Caches the credential of one plugin, and has at most one run of it under way.
#[derive(Default)]
pub struct Plugin {
    /// The `exec` settings that the other fields are for. A change resets them.
    settings: Value,
    cached: Option<Cached>,
    run: JoinSet<Result<Issued, String>>,
    started_at: Option<Instant>,
    ended_at: Option<Instant>,
    /// Why the last finished run failed.
    failure: Option<String>,
}

impl Plugin {
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Drops the cached credential if it is the one that the server rejected.
    pub fn forget(&mut self, rejected: &Rc<Issued>) {
        self.cached.take_if(|cached| Rc::ptr_eq(&cached.issued, rejected));
    }

    /// If the caller is cancelled, the plugin keeps running, and the next caller gets its result.
    pub async fn credential(&mut self, exec: &ExecConfig) -> Result<Rc<Issued>, String> {
        let settings = json!([exec, exec.cluster]);
        if settings != self.settings {
            *self = Plugin { settings, ..Plugin::default() };
        }
        if let Some(ended) = self.run.try_join_next() {
            self.note_end(ended);
        }
        if self.run.is_empty() && self.cached.as_ref().is_none_or(|cached| cached.has_lived(RENEWAL_SHARE)) {
            match self.ended_at.map(|ended_at| ended_at + PAUSE_BETWEEN_RUNS) {
                Some(next) if self.failure.is_some() && Instant::now() < next => {}
                next => self.start(exec, next.unwrap_or_else(Instant::now)),
            }
        }
        let ended = match (&self.cached, self.started_at) {
            (None, _) => self.run.join_next().await,
            (Some(cached), Some(started_at)) if cached.has_lived(1.0) => {
                timeout_at(started_at + WAIT_FOR_RENEWAL, self.run.join_next()).await.ok().flatten()
            }
            (Some(_), _) => None,
        };
        if let Some(ended) = ended {
            self.note_end(ended);
        }
        match &self.cached {
            Some(cached) => Ok(cached.issued.clone()),
            None => Err(self.failure.clone().unwrap_or_default()),
        }
    }

    fn start(&mut self, exec: &ExecConfig, not_before: Instant) {
        let exec = exec.clone();
        self.started_at = Some(Instant::now());
        self.run.spawn(async move {
            tokio::time::sleep_until(not_before).await;
            run(&exec).await
        });
    }

    fn note_end(&mut self, ended: Result<Result<Issued, String>, JoinError>) {
        let outcome = ended.map_err(|error| error.to_string()).flatten();
        self.ended_at = Some(Instant::now());
        self.failure = outcome.as_ref().err().cloned();
        if let Ok(issued) = outcome {
            let left = |expiry: Timestamp| Duration::try_from(expiry.duration_since(Timestamp::now()));
            let life = issued.expiration_timestamp.map(|expiry| left(expiry).unwrap_or_default().max(SHORTEST_LIFE));
            self.cached = Some(Cached { issued: Rc::new(issued), received_at: Instant::now(), life });
        }
    }
}

/// No message quotes the plugin's arguments or output, which may hold secrets.
async fn run(exec: &ExecConfig) -> Result<Issued, String> {
    let program = exec.command.as_deref().ok_or("the exec plugin has no command")?;
    let is_interactive = exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut command = Command::new(program);
    command.args(exec.args.iter().flatten());
    command.envs(exec.env.iter().flatten().filter_map(|entry| Some((entry.get("name")?, entry.get("value")?))));
    let mut spec = json!({"interactive": is_interactive});
    if let Some(cluster) = &exec.cluster {
        spec["cluster"] = json!(cluster);
    }
    let exec_info = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});
    command.env("KUBERNETES_EXEC_INFO", exec_info.to_string());

    let ended = if is_interactive {
        child::output_at_terminal(command, DEADLINE_AT_TERMINAL, OUTPUT_LIMIT).await
    } else {
        child::standard_output(command, DEADLINE, OUTPUT_LIMIT).await
    };
    let why = match ended {
        Err(error) if error.kind() == io::ErrorKind::NotFound => "is not installed".to_owned(),
        Err(error) => format!("failed: {error}; run it by hand to see why"),
        Ok(output) if !output.status.success() => format!("failed ({}); run it by hand to see why", output.status),
        Ok(output) => match Issued::parse(&output.stdout) {
            Some(issued) => return Ok(issued),
            None => "printed no valid ExecCredential; run it by hand".to_owned(),
        },
    };
    Err(format!("the exec plugin {} {why}", printable(program)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_a_token_or_a_certificate_with_its_key() {
        for (status, is_valid) in [
            (r#"{"token": "t"}"#, true),
            (r#"{"token": "t", "expirationTimestamp": null, "clientKeyData": ""}"#, true),
            (r#"{"token": "t", "expirationTimestamp": "2026-01-01T01:00:00.5+01:00"}"#, true),
            (r#"{"clientCertificateData": "c", "clientKeyData": "k"}"#, true),
            (r#"{"token": "t", "clientCertificateData": "c"}"#, false),
            (r#"{"token": "t", "expirationTimestamp": "soon"}"#, false),
            (r#"{"token": ""}"#, false),
            ("null", false),
        ] {
            let output = format!(r#"{{"kind": "ExecCredential", "status": {status}}}"#);
            assert_eq!(Issued::parse(output.as_bytes()).is_some(), is_valid, "{status}");
        }
    }

    #[tokio::test]
    async fn a_plugin_runs_again_only_when_its_credential_is_rejected_or_its_settings_change() {
        let exec = |prefix: &str| -> ExecConfig {
            let script = format!(r#"sleep 30 > /dev/null & echo '{{"status": {{"token": "{prefix}'$$'"}}}}'"#);
            serde_json::from_value(json!({"command": "sh", "args": ["-c", script], "interactiveMode": "Never"}))
                .unwrap()
        };
        let mut plugin = Plugin::default();
        let first = plugin.credential(&exec("a")).await.unwrap();
        assert_eq!(plugin.credential(&exec("a")).await.unwrap().token, first.token);
        plugin.forget(&first);
        let second = plugin.credential(&exec("a")).await.unwrap();
        assert_ne!(second.token, first.token);
        plugin.forget(&first);
        assert_eq!(plugin.credential(&exec("a")).await.unwrap().token, second.token);
        assert!(plugin.credential(&exec("b")).await.unwrap().token.as_ref().unwrap().starts_with('b'));
    }
}
