//! Credentials, the way to the API server, and privilege on this host.

use std::path::Path;

use jiff::Timestamp;

use crate::api::{AGENT_USER_PREFIX, Certificate, CredentialsError, Error, NODE_USER_PREFIX};
use crate::config::{Config, Mode};
use crate::doctor::cluster::Login;
use crate::doctor::finding::{Finding, fail, pass, skip};
use crate::doctor::remedy::{self, RESTART, note, quote};
use crate::faults::CredentialFault;

/// Commands that give this host credentials fit for its mode.
pub fn new_credentials(config: &Config, file: &Path, name: &str, login: &Login) -> String {
    match &config.bootstrap_kubeconfig {
        Some(bootstrap) if login.joining || login.obtained_by_us() => format!(
            "{}\n{}\n{}\n${{EDITOR:-vi}} {} && {RESTART}",
            remedy::as_administrator("kubeadm token create"),
            note("On this host, put that token in the bootstrap kubeconfig."),
            note("If that file is gone or has an old CA, run `kube-node-agent leave`, and join again."),
            remedy::path(bootstrap)
        ),
        _ => match config.mode {
            Some(Mode::RoutesOnly) => issue(config, file, name, "kube-node-agent:routes-only"),
            Some(Mode::Kubelet) if !config.node.register => own_identity(config, file, name),
            _ => issue(config, file, &format!("{NODE_USER_PREFIX}{name}"), "system:nodes"),
        },
    }
}

/// While its certificate works, the agent renews with that, and a token would not help.
pub fn renewal(login: &Login, issue: &str) -> String {
    let grant = format!("kubectl apply -f {}/bootstrap.yaml && kubectl get csr", remedy::MANIFESTS);
    if login.obtained_by_us() {
        format!("{}\n{}\n{RESTART}", remedy::as_administrator(grant), note("On this host, to ask again now:"))
    } else {
        issue.to_owned()
    }
}

pub fn own_identity(config: &Config, file: &Path, name: &str) -> String {
    let issue = issue(config, file, &format!("{AGENT_USER_PREFIX}{name}"), "kube-node-agents");
    format!("{}\n{issue}", remedy::as_administrator(remedy::apply_rbac()))
}

/// A kubeconfig outside the state directory may be the kubelet's, so it is never overwritten.
fn issue(config: &Config, file: &Path, user: &str, group: &str) -> String {
    let is_ours = config.kubeconfig.starts_with(&config.state_dir);
    let target = if is_ours { config.kubeconfig.clone() } else { config.state_dir.join("agent.kubeconfig") };
    let commands = format!(
        "# On a control-plane host:\n\
         (umask 077; kubeadm kubeconfig user --client-name {} --org {group} > agent.kubeconfig)\n\
         # On this host, with that file copied here:\n\
         install -D -m 600 agent.kubeconfig {}",
        quote(user),
        remedy::path(&target)
    );
    if is_ours {
        commands
    } else {
        format!("{commands}\n{}", remedy::edit(file, format!("Set kubeconfig: {}", target.display())))
    }
}

pub fn before_kubeadm(login: &Login) -> Finding {
    fail(
        format!("kubeadm has yet to write {}; the service waits for it", login.kubeconfig.display()),
        format!(
            "{}\n{}",
            note("Run kubeadm init on the first machine, and kubeadm join on any other."),
            note("On a control-plane host, `kubeadm token create --print-join-command` prints the latter.")
        ),
    )
}

pub fn credentials(login: &Login, issue: &str, as_root: &str) -> Finding {
    let file = login.kubeconfig.display();
    match (&login.file, &login.answer) {
        (Err(why @ CredentialsError::PermissionDenied(_)), _) => fail(why.to_string(), as_root),
        (Err(why), _) | (_, Err(Error::Credentials(why))) => fail(why.to_string(), issue),
        (_, Err(error)) if error.code() == Some(403) => fail(format!("{file} does not log in: {error}"), issue),
        (_, Err(_)) => skip(format!("{file} is well-formed, but only the API server can tell whether it is accepted")),
        (_, Ok(user)) => {
            let user = user.as_ref().map(|user| format!(" as {user}")).unwrap_or_default();
            pass(format!("{file} logs in{user}{}", if login.joining { "; the service joins with it" } else { "" }))
        }
    }
}

pub fn server(login: &Login) -> Finding {
    let Ok(file) = &login.file else { return skip("needs a kubeconfig") };
    match &login.answer {
        Ok(_) | Err(Error::Credentials(CredentialsError::Rejected { .. }) | Error::Refused { code: 403, .. }) => {
            pass(format!("{} answers", file.destination))
        }
        Err(Error::Credentials(_)) => skip("needs a kubeconfig that can be used"),
        Err(error) => {
            let hint = format!("If this answers, correct the certificate authority in {}.", login.kubeconfig.display());
            let url = quote(format!("{}/readyz?verbose", file.server.trim_end_matches('/')));
            fail(error.to_string(), format!("{}\ncurl --insecure --max-time 5 --url {url}", note(hint)))
        }
    }
}

pub fn certificate(certificate: &Certificate, now: Timestamp, issue: &str, renew: &str) -> Finding {
    let Certificate { user, not_before, not_after } = certificate;
    let subject = format!("the certificate for {user}");
    if now < *not_before {
        let why = format!("{subject} is not valid before {not_before}, and this host's clock says {now:.0}");
        fail(why, "timedatectl set-ntp true")
    } else if *not_after <= now {
        fail(format!("{subject} expired at {not_after}"), issue)
    } else if let Some(fault) = CredentialFault::of_certificate(certificate, now) {
        fail(fault.to_string(), renew).because([fault.reason()])
    } else {
        pass(format!("{subject} is valid until {not_after}"))
    }
}

pub fn net_admin(held: bool, as_root: &str) -> Finding {
    if held {
        pass("this process has CAP_NET_ADMIN")
    } else {
        fail("this process lacks CAP_NET_ADMIN, which routes and NAT need", as_root)
    }
}
