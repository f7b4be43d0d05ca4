//! A kubeconfig and the files that it names, read together so that a rotated certificate never meets the old key.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, Cluster, ExecAuthCluster};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::kubeconfig::{self, FILE_LIMIT, current_cluster, current_user, failure};
use super::{login, pki, proxy, server_url};
use crate::api::error::CredentialsError;
use crate::base::yaml::read_limited;

#[derive(Clone)]
pub struct Credentials {
    pub config: kube::Config,
    /// With no password in its server and no relative path, so it can be written to a kubeconfig in any directory.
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

/// A file's inode, size and ctime, which tell cheaply when it changes.
type Stamp = (u64, u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// Each file that was read, with no stamp if it was missing.
#[derive(Clone, Default)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

impl Stamps {
    fn note(&mut self, path: &Path) {
        self.0.push((path.to_owned(), stamp(path)));
    }

    /// Whether the kubeconfig itself was missing.
    pub fn lacks_first_file(&self) -> bool {
        matches!(self.0.first(), Some((_, None)))
    }

    pub fn are_current(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|(path, noted)| stamp(path) == *noted)
    }
}

impl Credentials {
    pub fn read(path: &Path) -> Result<Credentials, CredentialsError> {
        Credentials::read_noting(&[path.to_owned()], &mut Stamps::default())
    }

    /// Credentials that are in no file.
    pub(in crate::api) fn of(cluster: Cluster, user: AuthInfo) -> Result<Credentials, String> {
        let config = client_config(&cluster, Some(user), &proxy::Variables::of_this_process())?;
        Ok(Credentials { config, cluster, certificate: None, obtained_by_us: false })
    }

    /// Adds every file that it opens to `stamps`, even when it fails.
    pub(in crate::api) fn read_noting(files: &[PathBuf], stamps: &mut Stamps) -> Result<Credentials, CredentialsError> {
        Reader { files, stamps }.read()
    }

    /// The server and any proxy on the way to it, for messages. It holds no password.
    pub fn destination(&self) -> String {
        let server = server_url::text(&self.config.cluster_url);
        match &self.config.proxy_url {
            Some(url) => format!("{server} through the proxy {}", proxy::shown(url)),
            None => server,
        }
    }
}

/// Whether the agent wrote this kubeconfig, even if it can no longer be used. Blocks.
pub fn is_obtained_by_us(path: &Path) -> bool {
    kubeconfig::read(path).is_ok_and(|found| kubeconfig::has_extension(&found, EXTENSION))
}

struct Reader<'a> {
    files: &'a [PathBuf],
    stamps: &'a mut Stamps,
}

impl Reader<'_> {
    fn read(mut self) -> Result<Credentials, CredentialsError> {
        for file in self.files {
            self.stamps.note(file);
        }
        let mut kubeconfig = kubeconfig::read_merged(self.files)?;
        let obtained_by_us = kubeconfig::has_extension(&kubeconfig, EXTENSION);

        let cluster = current_cluster(&kubeconfig).cloned();
        let mut cluster = cluster.ok_or_else(|| self.unusable("it has no current context with a cluster"))?;
        let mut user = current_user(&mut kubeconfig).cloned();
        let authority_file = self.inline_authority(&mut cluster)?;
        if let Some(user) = &mut user {
            self.inline_files(user)?;
        }
        let config = client_config(&cluster, user, &proxy::Variables::of_this_process());
        let config = config.map_err(|why| self.unusable(why))?;

        cluster.server = Some(server_url::text(&config.cluster_url));
        // A file is better than a copy, as it can be rotated, but a relative path holds only in this process.
        if let Some(file) = authority_file.filter(|file| Path::new(file).is_absolute()) {
            cluster.certificate_authority = Some(file);
            cluster.certificate_authority_data = None;
        }
        let pem = config.auth_info.client_certificate_data.as_ref().and_then(|data| pki::decode("", data).ok());
        let certificate = pem.and_then(|pem| Certificate::parse(&pem));
        Ok(Credentials { config, cluster, certificate, obtained_by_us })
    }

    /// Leaves the authority as base64 on one line, and returns the file that it came from.
    fn inline_authority(&mut self, cluster: &mut Cluster) -> Result<Option<String>, CredentialsError> {
        let (bundle, file) = match (&cluster.certificate_authority_data, cluster.certificate_authority.take()) {
            (Some(data), _) => {
                (pki::decode("certificate-authority-data", data).map_err(|why| self.unusable(why))?, None)
            }
            (None, Some(file)) => (self.read_part(&file)?, Some(file)),
            (None, None) => return Ok(None),
        };
        cluster.certificate_authority_data = Some(BASE64_STANDARD.encode(bundle));
        Ok(file)
    }

    /// Keeps the files' contents, so that a client can be built again while they are being replaced.
    fn inline_files(&mut self, user: &mut AuthInfo) -> Result<(), CredentialsError> {
        if let Some(file) = user.client_certificate.take()
            && user.client_certificate_data.is_none()
        {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(self.read_part(&file)?));
        }
        if let Some(file) = user.client_key.take()
            && user.client_key_data.is_none()
            && user.client_certificate_data.is_some()
        {
            user.client_key_data = Some(BASE64_STANDARD.encode(self.read_part(&file)?).into());
        }
        if let Some(file) = user.token_file.take() {
            match self.read_part(&file) {
                Ok(token) => user.token = Some(String::from_utf8_lossy(&token).into_owned().into()),
                // As in kubectl, an inline token is used while the file cannot be read.
                Err(_) if user.token.is_some() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn read_part(&mut self, file: &str) -> Result<Vec<u8>, CredentialsError> {
        self.stamps.note(Path::new(file));
        match read_limited(Path::new(file), FILE_LIMIT) {
            Err(error) => Err(failure(&error, self.message(format!("{file}: {error}")))),
            Ok(bytes) if bytes.trim_ascii().is_empty() => Err(self.unusable(format!("{file} is empty"))),
            Ok(bytes) => Ok(bytes),
        }
    }

    fn message(&self, why: impl Display) -> String {
        format!("the kubeconfig {} cannot be used: {why}", kubeconfig::name(self.files).display())
    }

    fn unusable(&self, why: impl Display) -> CredentialsError {
        CredentialsError::Unusable(self.message(why))
    }
}

/// Opens no file: the cluster and the user have theirs inlined. `Config::try_from` is not used, because it applies its
/// own rules to the proxy variables and to the certificate authority; see `proxy` and `pki`.
fn client_config(
    cluster: &Cluster,
    user: Option<AuthInfo>,
    variables: &proxy::Variables,
) -> Result<kube::Config, String> {
    let has_user = user.is_some();
    let mut user = user.unwrap_or_default();
    login::choose_method(&mut user)?;
    login::check_headers(&user)?;
    pki::identity(&user)?;

    let is_insecure = cluster.insecure_skip_tls_verify == Some(true);
    let authority = cluster.certificate_authority_data.as_deref();
    let expects_tls = is_insecure || authority.is_some() || login::has_static_credentials(&user) || user.exec.is_some();
    let server = cluster.server.as_deref().ok_or("its current cluster has no server")?;
    let mut config = kube::Config::new(server_url::parse(server, expects_tls)?);
    // A file that is cut off before its users still parses, and we would go on as an anonymous user.
    if !has_user && config.cluster_url.scheme_str() == Some("https") {
        return Err("its current context has no user".to_owned());
    }
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(ExecAuthCluster::try_from(cluster).map_err(|error| error.to_string())?);
    }
    if let Some(data) = authority {
        config.root_cert = Some(pki::authorities(&pki::decode("certificate-authority-data", data)?)?);
    }
    config.accept_invalid_certs = is_insecure;
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), variables)?;
    // Tokens and passwords never leave the host unencrypted.
    let stays_on_host = proxy::is_loopback(&config.cluster_url) && config.proxy_url.is_none();
    if config.cluster_url.scheme_str() == Some("http") && !stays_on_host {
        (user.token, user.username, user.password, user.exec) = (None, None, None, None);
    }
    config.auth_info = user;
    config.default_retry = false;
    let agent = http::HeaderValue::from_static(concat!("kube-node-agent/", env!("CARGO_PKG_VERSION")));
    config.headers.push((http::header::USER_AGENT, agent));
    Ok(config)
}

/// Takes `HTTPS_PROXY` and `NO_PROXY`, a line each, and a kubeconfig as far as a request. No file is read or run.
#[cfg(fuzzing)]
pub fn fuzz(input: &[u8]) {
    use kube::client::ConfigExt;
    use tower::{Layer, Service};

    let mut lines = input.splitn(3, |byte| *byte == b'\n');
    let mut variable = || String::from_utf8_lossy(lines.next().unwrap_or_default()).into_owned();
    let variables = proxy::Variables { https_proxy: variable(), no_proxy: variable(), ..Default::default() };
    let Some(mut kubeconfig) = lines.next().and_then(kubeconfig::parse) else { return };
    let user = current_user(&mut kubeconfig).map(|user| AuthInfo { exec: None, token_file: None, ..user.clone() });
    let Some(cluster) = current_cluster(&kubeconfig) else { return };
    let Ok(config) = client_config(cluster, user, &variables) else { return };
    drop((config.auth_layer(), config.extra_headers_layer(), config.proxy_url.as_ref().map(proxy::split)));
    let nowhere = tower::service_fn(|_| std::future::ready(Ok::<(), ()>(())));
    drop(config.base_uri_layer().layer(nowhere).call(http::Request::new(())));
}

impl Certificate {
    pub fn parse(pem: &[u8]) -> Option<Certificate> {
        let der = CertificateDer::from_pem_slice(pem).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
        let user = certificate.subject().iter_common_name().next()?.as_str().ok()?.to_owned();
        Some(Certificate {
            user,
            not_before: Timestamp::from_second(certificate.validity().not_before.timestamp()).ok()?,
            not_after: Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?,
        })
    }
}
