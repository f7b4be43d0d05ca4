//! Pieces of shell for remedies. Outside text enters only through [`quote`] and [`note`].

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::base::text::printable;
use crate::faults::Detour;

pub const RESTART: &str = "systemctl restart kube-node-agent";
pub const MANIFESTS: &str = "/usr/share/kube-node-agent/kubernetes";

/// One shell word that is safe to show and to paste.
pub fn quote(text: impl AsRef<OsStr>) -> String {
    let text = text.as_ref();
    if let Some(text) = text.to_str()
        && printable(text) == text
        && let Ok(quoted) = shlex::try_quote(text)
    {
        return quoted.into_owned();
    }
    let octal: String = text.as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("\"$(printf '{octal}')\"")
}

/// Absolute, so that it holds in any directory and is never taken for an option.
pub fn path(path: &Path) -> String {
    quote(std::path::absolute(path).as_deref().unwrap_or(path))
}

/// A comment line, for what only the operator can decide.
pub fn note(text: impl AsRef<str>) -> String {
    format!("# {}", printable(text.as_ref()))
}

pub fn edit(file: &Path, change: impl AsRef<str>) -> String {
    format!("{}\n${{EDITOR:-vi}} {} && {RESTART}", note(change), path(file))
}

pub fn correct_cluster_range(file: &Path) -> String {
    let shared = note("If this host's file has no clusterCIDR, do the following in the cluster's settings instead.");
    let change = "Set clusterCIDR to kube-controller-manager's --cluster-cidr, or to all of podRanges.";
    format!("{shared}\n{}", edit(file, change))
}

pub fn as_administrator(commands: impl AsRef<str>) -> String {
    format!("# As the cluster's administrator:\n{}", commands.as_ref())
}

/// The rights are granted only once the policies that confine them are in.
pub fn apply_rbac() -> String {
    let apply = format!("kubectl apply -f {MANIFESTS}/rbac.yaml");
    format!("{apply} -l kube-node-agent/part=policies &&\n{apply}")
}

pub fn install(package: &str) -> String {
    format!("apt-get install {package} || dnf install {package}")
}

pub fn exempt(detour: &Detour) -> String {
    format!("{}\n{}", note("Add this to the host's network settings too, so that it lasts:"), detour.exemption())
}

pub fn list_rules() -> String {
    format!("{}\nip rule; ip -6 rule", note("Remove or narrow the rule that is in the way:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_back_what_was_quoted() {
        for text in ["n1", "", "a b", "it's", "$(exit 1)`exit`;*", "a\nb\u{1b}[2J", "!é\\\"%s"] {
            let script = format!("{}\nprintf %s {}", note(text), quote(text));
            assert_eq!(script.lines().map(printable).collect::<Vec<_>>().join("\n"), script);
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), text);
        }
    }
}
