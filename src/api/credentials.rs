//! A kubeconfig and the files that it names, read together so that a rotation is never seen by halves.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use jiff::Timestamp;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};

use crate::base::text::root_cause;
use crate::base::yaml::{self, read_limited};

const FILE_LIMIT: u64 = 4 << 20;
const LOOKUP_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Credentials {
    pub config: kube::Config,
    pub cluster: Cluster,
    pub certificate: Option<Certificate>,
    /// Whether the agent wrote this kubeconfig, and so may replace it.
    pub obtained_by_us: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    pub user: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

/// Marks a kubeconfig that the agent wrote; its value holds the format's version.
pub const EXTENSION: &str = "kube-node-agent";

/// The identity of each file that was read, to tell cheaply when one changes.
#[derive(Clone, Default)]
pub struct Stamps(Vec<(PathBuf, Option<[i64; 4]>)>);

impl Stamps {
    fn of(path: &Path) -> Option<[i64; 4]> {
        let file = fs::metadata(path).ok()?;
        Some([file.ino().cast_signed(), file.len().cast_signed(), file.ctime(), file.ctime_nsec()])
    }

    fn note(&mut self, path: impl AsRef<Path>) {
        self.0.push((path.as_ref().to_owned(), Stamps::of(path.as_ref())));
    }

    pub fn are_current(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|(path, stamp)| Stamps::of(path) == *stamp)
    }
}

impl Credentials {
    pub fn read(path: &Path) -> Result<Credentials, String> {
        Credentials::read_noting(path, &mut Stamps::default())
    }

    pub fn read_noting(path: &Path, stamps: &mut Stamps) -> Result<Credentials, String> {
        stamps.note(path);
        let mut kubeconfig = read_kubeconfig(path)?;
        let unusable = |cause: String| format!("the kubeconfig {} cannot be used: {cause}", path.display());
        let cluster = current_cluster(&kubeconfig).ok_or_else(|| unusable("it has no current context".into()))?.clone();
        cluster.certificate_authority.iter().for_each(|file| stamps.note(file));
        let obtained_by_us = kubeconfig.extensions.iter().flatten().any(|extension| extension.name == EXTENSION);
        // A file that is cut off before its users still parses, and kube would go on as an anonymous user.
        let user = current_user(&mut kubeconfig).ok_or_else(|| unusable("its current context has no user".into()))?;
        inline(&mut user.client_certificate, &mut user.client_certificate_data, stamps).map_err(unusable)?;
        inline(&mut user.client_key, &mut user.client_key_data, stamps).map_err(unusable)?;
        if let Some(file) = user.token_file.take() {
            let token = read_part(&file, stamps).map_err(unusable)?;
            user.token = Some(String::from_utf8_lossy(token.trim_ascii()).into_owned().into());
        }
        let pem = user.client_certificate_data.as_ref().and_then(|data| BASE64_STANDARD.decode(data).ok());
        let certificate = pem.and_then(|pem| Certificate::parse(&pem));
        // Loading is async in name only: it waits for nothing.
        let loaded = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).now_or_never();
        let mut config =
            loaded.ok_or_else(|| unusable("it did not load".into()))?.map_err(|e| unusable(format!("{e}")))?;
        if config.root_cert.as_ref().is_some_and(Vec::is_empty) {
            return Err(unusable("its certificate authority holds no certificate".into()));
        }
        config.default_retry = false;
        let agent = http::HeaderValue::from_static(concat!("kube-node-agent/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, agent));
        Ok(Credentials { config, cluster, certificate, obtained_by_us })
    }
}

/// Not `Kubeconfig::read_from`, whose typed YAML parser would add a third of a MiB to the resident binary.
fn read_kubeconfig(path: &Path) -> Result<Kubeconfig, String> {
    let shown = path.display();
    let bytes = read_limited(path, FILE_LIMIT).map_err(|cause| {
        format!(
            "cannot read the kubeconfig {shown}: {cause}; provide it, or set --kubeconfig or --bootstrap-kubeconfig"
        )
    })?;
    // The parsers' messages may quote the file, keys and tokens included.
    let parsed = yaml::parse(&bytes).ok().and_then(|value| serde_json::from_value::<Option<Kubeconfig>>(value).ok());
    let invalid =
        || format!("{shown} is not a valid kubeconfig; `kubectl config view --kubeconfig {shown}` shows where");
    let mut kubeconfig = parsed.ok_or_else(invalid)?.unwrap_or_default();
    resolve_paths(&mut kubeconfig, path.parent().unwrap_or(path));
    Ok(kubeconfig)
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

fn current_context(kubeconfig: &Kubeconfig) -> Option<&kube::config::Context> {
    kubeconfig.contexts.iter().find(|named| Some(&named.name) == kubeconfig.current_context.as_ref())?.context.as_ref()
}

fn current_cluster(kubeconfig: &Kubeconfig) -> Option<&Cluster> {
    let name = &current_context(kubeconfig)?.cluster;
    kubeconfig.clusters.iter().find(|named| named.name == *name)?.cluster.as_ref()
}

fn current_user(kubeconfig: &mut Kubeconfig) -> Option<&mut AuthInfo> {
    let name = current_context(kubeconfig)?.user.clone()?;
    kubeconfig.auth_infos.iter_mut().find(|named| named.name == name)?.auth_info.as_mut()
}

/// Keeps a file's contents, so that a client can be built again while the file is being replaced.
fn inline<T: From<String>>(file: &mut Option<String>, data: &mut Option<T>, stamps: &mut Stamps) -> Result<(), String> {
    if let Some(file) = file.take().filter(|_| data.is_none()) {
        *data = Some(BASE64_STANDARD.encode(read_part(&file, stamps)?).into());
    }
    Ok(())
}

fn read_part(file: &str, stamps: &mut Stamps) -> Result<Vec<u8>, String> {
    stamps.note(file);
    let bytes = read_limited(Path::new(file), FILE_LIMIT).map_err(|error| format!("{file}: {error}"))?;
    if bytes.trim_ascii().is_empty() { Err(format!("{file} is empty")) } else { Ok(bytes) }
}

impl Certificate {
    pub fn parse(pem: &[u8]) -> Option<Certificate> {
        let block =
            x509_parser::pem::Pem::iter_from_buffer(pem).map_while(Result::ok).find(|b| b.label == "CERTIFICATE")?;
        let certificate = block.parse_x509().ok()?;
        let user = certificate.subject().iter_common_name().next()?.as_str().ok()?.to_owned();
        Some(Certificate {
            user,
            not_before: Timestamp::from_second(certificate.validity().not_before.timestamp()).ok()?,
            not_after: Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?,
        })
    }
}

/// The addresses of the server in the first of these kubeconfigs that can be read. It is sent nothing.
pub async fn server_addresses(kubeconfig: &Path, bootstrap: Option<&Path>) -> Result<Vec<IpAddr>, String> {
    let read = read_kubeconfig(kubeconfig).or_else(|error| bootstrap.map_or(Err(error), read_kubeconfig))?;
    let url = current_cluster(&read).and_then(|cluster| cluster.server.as_ref()?.parse::<http::Uri>().ok());
    let host = url.as_ref().and_then(http::Uri::host).ok_or("the kubeconfig's current context names no server")?;
    let lookup =
        tokio::time::timeout(LOOKUP_DEADLINE, tokio::net::lookup_host((host.trim_matches(['[', ']']), 0))).await;
    let found = lookup.map_err(std::io::Error::from).flatten();
    let found =
        found.map_err(|error| format!("cannot resolve the API server's name {host}: {}", root_cause(&error)))?;
    let mut addresses: Vec<IpAddr> = found.map(|socket| socket.ip().to_canonical()).collect();
    // Round-robin DNS must not look like a change.
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}
