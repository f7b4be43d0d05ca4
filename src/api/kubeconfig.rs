//! Reads a kubeconfig from its files, and finds its current context.

use std::error::Error;
use std::path::{Path, PathBuf};

use kube::config::{AuthInfo, Cluster, Context, Kubeconfig, KubeconfigError};

use super::cause;
use super::error::CredentialsError;
use crate::base::text::join;
use crate::base::yaml::read_limited;

pub const FILE_LIMIT: u64 = 4 << 20;

/// What messages call the kubeconfig in these files: their paths, as `KUBECONFIG` lists them.
pub fn name(files: &[PathBuf]) -> PathBuf {
    join(files.iter().map(|file| file.display()), ":").into()
}

/// As in kubectl, the first file to set a value or to use a name wins.
pub fn read_merged(files: &[PathBuf]) -> Result<Kubeconfig, CredentialsError> {
    let mut merged = Kubeconfig::default();
    for file in files {
        let mut next = read(file)?;
        // kubectl writes an empty name where there is none, which kube would let win.
        next.current_context = next.current_context.filter(|name| !name.is_empty());
        merged = merged.merge(next).map_err(|error| {
            CredentialsError::Unusable(format!("{} does not fit the kubeconfig before it: {error}", file.display()))
        })?;
    }
    Ok(merged)
}

/// kube starts relative paths at the file's directory, and merges a file of several documents.
pub fn read(path: &Path) -> Result<Kubeconfig, CredentialsError> {
    let shown = path.display();
    let unreadable = |cause: std::io::Error| {
        let remedy = "provide it, or set --kubeconfig or --bootstrap-kubeconfig";
        failure(&cause, format!("cannot read the kubeconfig {shown}: {cause}; {remedy}"))
    };
    let invalid = || {
        let remedy = format!("`kubectl config view --kubeconfig {shown}` shows where");
        CredentialsError::Unusable(format!("{shown} is not a valid kubeconfig; {remedy}"))
    };
    // kube reads a file of any size, and panics on UTF-16 that is cut short, so look before it does.
    let bytes = read_limited(path, FILE_LIMIT).map_err(unreadable)?;
    if str::from_utf8(&bytes).is_err() {
        return Err(invalid());
    }
    Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, _) => unreadable(cause),
        // The parser's message may quote the file, keys and tokens included.
        _ => invalid(),
    })
}

/// An error with this message, of the kind that its cause calls for.
pub fn failure(cause: &(dyn Error + 'static), message: String) -> CredentialsError {
    if cause::is_permission_denied(cause) {
        CredentialsError::PermissionDenied(message)
    } else {
        CredentialsError::Unusable(message)
    }
}

fn current_context(kubeconfig: &Kubeconfig) -> Option<&Context> {
    let name = kubeconfig.current_context.as_ref()?;
    kubeconfig.contexts.iter().find(|named| named.name == *name)?.context.as_ref()
}

pub fn current_cluster(kubeconfig: &Kubeconfig) -> Option<&Cluster> {
    let name = &current_context(kubeconfig)?.cluster;
    kubeconfig.clusters.iter().find(|named| named.name == *name)?.cluster.as_ref()
}

pub fn current_user(kubeconfig: &mut Kubeconfig) -> Option<&mut AuthInfo> {
    let name = current_context(kubeconfig)?.user.clone()?;
    kubeconfig.auth_infos.iter_mut().find(|named| named.name == name)?.auth_info.as_mut()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const WHOLE: &str = "current-context: no
contexts: [{name: no, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: 'https://192.0.2.2', certificate-authority: ca.crt}}]
users: [{name: u, user: {token: secret, client-key: /key, exec: {command: bin/plugin}}}]
";

    fn read_bytes(contents: impl AsRef<[u8]>) -> Result<Kubeconfig, CredentialsError> {
        let path = std::env::temp_dir().join(format!("kubeconfig-{:016x}", fastrand::u64(..)));
        fs::write(&path, contents).unwrap();
        let outcome = read(&path);
        fs::remove_file(&path).unwrap();
        outcome
    }

    #[test]
    fn every_way_of_saving_a_kubeconfig_reads_alike() {
        let beside = |file: &str| std::env::temp_dir().join(file).to_str().map(str::to_owned);
        let as_json = crate::base::yaml::parse::<serde_json::Value>(WHOLE.as_bytes()).unwrap();
        for text in [
            WHOLE.to_owned(),
            format!("\u{feff}---\n{WHOLE}").replace('\n', "\r\n"),
            format!("{WHOLE}preferences:\nextensions: null\nunknown: {{key: 1.10}}\n---\n"),
            WHOLE.replace("users:", "---\nusers:"),
            format!("{as_json:#}").replace("  ", "\t"),
        ] {
            let mut kubeconfig = read_bytes(&text).unwrap();
            assert_eq!(current_cluster(&kubeconfig).unwrap().certificate_authority, beside("ca.crt"), "{text}");
            let user = current_user(&mut kubeconfig).unwrap();
            assert_eq!(user.client_key.as_deref(), Some("/key"));
            assert_eq!(user.exec.as_ref().unwrap().command, beside("bin/plugin"));
        }
    }

    #[test]
    fn an_empty_kubeconfig_has_no_context() {
        for text in ["", "# nothing\n", "---\n", "null"] {
            assert!(current_context(&read_bytes(text).unwrap()).is_none(), "{text}");
        }
    }

    #[test]
    fn a_bad_kubeconfig_is_refused_and_never_quoted() {
        for (contents, expected) in [
            (WHOLE.replace("secret,", "[secret,").into_bytes(), "is not a valid kubeconfig"),
            (b"users: secret".to_vec(), "is not a valid kubeconfig"),
            (b"\xff\xfea".to_vec(), "is not a valid kubeconfig"),
            (vec![b'#'; FILE_LIMIT as usize + 1], "larger than the limit of 4096 KiB"),
        ] {
            let message = read_bytes(contents).unwrap_err().to_string();
            assert!(message.contains(expected) && !message.contains("secret"), "{message}");
        }
    }

    #[test]
    fn a_certificate_authority_that_we_may_not_read_is_a_matter_of_permission() {
        let denied = kube::config::LoadDataError::ReadFile(std::io::ErrorKind::PermissionDenied.into(), "ca".into());
        let error = KubeconfigError::LoadCertificateAuthority(denied);
        assert!(matches!(failure(&error, String::new()), CredentialsError::PermissionDenied(_)));
        assert!(matches!(failure(&KubeconfigError::MissingClusterUrl, String::new()), CredentialsError::Unusable(_)));
    }
}
