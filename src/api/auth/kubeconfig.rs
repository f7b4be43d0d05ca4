//! Reads a kubeconfig from its files, and finds its current context.
//!
//! The types and the merging are kube's, but `Kubeconfig::read_from` is not used: it reads a file of any size, panics
//! on truncated UTF-16, merges all documents of a file, and takes an empty field for a value.

use std::io;
use std::path::{Path, PathBuf};

use kube::config::{AuthInfo, Cluster, Context, Kubeconfig};
use serde_json::{Map, Value, json};
use serde_saphyr::DuplicateKeyPolicy;

use crate::api::error::CredentialsError;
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
        merged = merged.merge(read(file)?).map_err(|error| {
            CredentialsError::Unusable(format!("cannot merge the kubeconfig {}: {error}", file.display()))
        })?;
    }
    Ok(merged)
}

pub fn read(path: &Path) -> Result<Kubeconfig, CredentialsError> {
    let shown = path.display();
    let bytes = read_limited(path, FILE_LIMIT).map_err(|cause| {
        let remedy = "provide it, or set --kubeconfig or --bootstrap-kubeconfig";
        failure(&cause, format!("cannot read the kubeconfig {shown}: {cause}; {remedy}"))
    })?;
    let mut kubeconfig = parse(&bytes).ok_or_else(|| {
        let remedy = format!("`kubectl config view --kubeconfig {shown}` shows where");
        CredentialsError::Unusable(format!("{shown} is not a valid kubeconfig; {remedy}"))
    })?;
    resolve_paths(&mut kubeconfig, path.parent().unwrap_or(path));
    Ok(kubeconfig)
}

/// As in kubectl, only the first document counts. The parsers' errors are dropped, since they may quote a secret.
pub fn parse(bytes: &[u8]) -> Option<Kubeconfig> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // Aliases could otherwise make a small file large.
        budget: serde_saphyr::budget! { max_total_scalar_bytes: 2 * FILE_LIMIT as usize },
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&text(bytes)?, options).ok()?;
    let mut document = documents.into_iter().next().unwrap_or(json!({}));
    tidy(document.as_object_mut()?);
    serde_json::from_value(document).ok()
}

/// PowerShell's `>` writes UTF-16.
fn text(bytes: &[u8]) -> Option<String> {
    let (rest, unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xff, 0xfe, rest @ ..] => (rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => (rest, u16::from_be_bytes),
        _ => return Some(str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').to_owned()),
    };
    let (pairs, []) = rest.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

/// To kubectl a field that is null, empty or absent is the same, and kube's types tell them apart.
fn tidy(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| !value.is_null() && value != "");
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("clusters" | "contexts" | "users", Value::Array(entries)) => {
                entries.retain(|entry| !entry.is_null());
                for entry in entries.iter_mut().filter_map(Value::as_object_mut) {
                    tidy(entry);
                    entry.entry("name").or_insert("".into());
                }
            }
            ("context", Value::Object(context)) => {
                tidy(context);
                context.entry("cluster").or_insert("".into());
            }
            ("cluster" | "user" | "exec" | "auth-provider" | "config" | "preferences", Value::Object(inner)) => {
                tidy(inner);
            }
            ("extensions", Value::Array(entries)) => {
                entries.retain(|entry| entry["name"].is_string() && entry.get("extension").is_some());
            }
            ("insecure-skip-tls-verify" | "disable-compression" | "provideClusterInfo" | "colors", flag) => {
                // kubectl reads YAML 1.1, which has more words for true and false.
                match flag.as_str().map(str::to_ascii_lowercase).as_deref() {
                    Some("y" | "yes" | "on" | "true") => *flag = true.into(),
                    Some("n" | "no" | "off" | "false") => *flag = false.into(),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

/// A relative path starts at the kubeconfig's directory. A bare command is looked up in PATH.
fn resolve_paths(kubeconfig: &mut Kubeconfig, directory: &Path) {
    let clusters = kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let mut files: Vec<_> = clusters.filter_map(|cluster| cluster.certificate_authority.as_mut()).collect();
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        files.extend([&mut user.client_certificate, &mut user.client_key, &mut user.token_file].into_iter().flatten());
        files.extend(user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|command| command.contains('/')));
    }
    for file in files {
        *file = directory.join(&*file).to_string_lossy().into_owned();
    }
}

/// `PermissionDenied` or `Unusable`, as the cause calls for.
pub fn failure(cause: &io::Error, message: String) -> CredentialsError {
    if cause.kind() == io::ErrorKind::PermissionDenied {
        CredentialsError::PermissionDenied(message)
    } else {
        CredentialsError::Unusable(message)
    }
}

/// A kubeconfig with one context. The extension `marker` says who wrote it, and the format's version.
pub fn document(cluster: &Cluster, user: Value, marker: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "default",
        "clusters": [{"name": "default", "cluster": cluster}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
        "users": [{"name": "default", "user": user}],
        "extensions": [{"name": marker, "extension": {"version": 1}}],
    })
}

pub fn has_extension(kubeconfig: &Kubeconfig, name: &str) -> bool {
    kubeconfig.extensions.iter().flatten().any(|extension| extension.name == name)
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
            format!("{WHOLE}---\nusers: other\n"),
            format!("current-context: overridden\n{WHOLE}"),
            WHOLE.replace("contexts: [", "extensions: [{name: bare}]\ncontexts: [{context: {}}, "),
            WHOLE.replace("contexts: [", "contexts: [{name: '', context: {cluster: '', user: ''}}, "),
            WHOLE.replace("command:", "interactiveMode: '', provideClusterInfo: off, env: null, command:"),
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
    fn utf16_is_read_in_both_byte_orders() {
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = format!("\u{feff}{WHOLE}").encode_utf16().flat_map(unit).collect();
            assert!(current_cluster(&parse(&bytes).unwrap()).is_some());
        }
    }

    #[test]
    fn aliases_and_nesting_are_bounded() {
        let repeated = |times| format!("a: &a {}\nb: [{}]", "x".repeat(1 << 18), "*a,".repeat(times));
        assert!(parse(repeated(2).as_bytes()).is_some());
        assert!(parse(repeated(90).as_bytes()).is_none());
        assert!(parse(("{user: ".repeat(10_000) + &"}".repeat(10_000)).as_bytes()).is_none());
    }

    #[test]
    fn a_denied_read_is_told_from_other_errors() {
        let sorted = |kind| failure(&std::io::Error::from(kind), String::new());
        assert!(matches!(sorted(std::io::ErrorKind::PermissionDenied), CredentialsError::PermissionDenied(_)));
        assert!(matches!(sorted(std::io::ErrorKind::NotFound), CredentialsError::Unusable(_)));
    }
}
