//! A kubeconfig and the files that it names, read together so that a rotation is never seen by halves.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use jiff::Timestamp;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};

use super::error::CredentialsError;
use super::kubeconfig::{self, FILE_LIMIT, current_cluster, current_user, failure};
use crate::base::yaml::read_limited;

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

/// Enough of a file's metadata to tell cheaply when it changes.
#[derive(Clone, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl Stamp {
    fn of(path: &Path) -> Option<Stamp> {
        let file = fs::metadata(path).ok()?;
        Some(Stamp {
            inode: file.ino(),
            size: file.len(),
            changed_seconds: file.ctime(),
            changed_nanoseconds: file.ctime_nsec(),
        })
    }
}

/// Each file that was read, with no stamp if it was missing.
#[derive(Clone, Default)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

impl Stamps {
    fn note(&mut self, path: &Path) {
        self.0.push((path.to_owned(), Stamp::of(path)));
    }

    pub fn are_current(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|(path, stamp)| Stamp::of(path) == *stamp)
    }
}

impl Credentials {
    pub fn read(path: &Path) -> Result<Credentials, CredentialsError> {
        Credentials::read_noting(&[path.to_owned()], &mut Stamps::default())
    }

    /// Notes every file that it opens, even when it fails.
    pub(super) fn read_noting(files: &[PathBuf], stamps: &mut Stamps) -> Result<Credentials, CredentialsError> {
        Reader { files, stamps }.read()
    }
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
        let obtained_by_us = kubeconfig.extensions.iter().flatten().any(|extension| extension.name == EXTENSION);

        let cluster = current_cluster(&kubeconfig).ok_or_else(|| self.unusable("it has no current context"))?.clone();
        if let Some(file) = &cluster.certificate_authority {
            self.stamps.note(Path::new(file));
        }

        // A file that is cut off before its users still parses, and kube would go on as an anonymous user.
        let user = current_user(&mut kubeconfig).ok_or_else(|| self.unusable("its current context has no user"))?;
        self.inline_files(user)?;
        let pem = user.client_certificate_data.as_ref().and_then(|data| BASE64_STANDARD.decode(data).ok());
        let certificate = pem.and_then(|pem| Certificate::parse(&pem));

        Ok(Credentials { config: self.client_config(kubeconfig)?, cluster, certificate, obtained_by_us })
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
        {
            user.client_key_data = Some(BASE64_STANDARD.encode(self.read_part(&file)?).into());
        }
        if let Some(file) = user.token_file.take() {
            let token = self.read_part(&file)?;
            user.token = Some(String::from_utf8_lossy(token.trim_ascii()).into_owned().into());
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

    fn client_config(&self, kubeconfig: Kubeconfig) -> Result<kube::Config, CredentialsError> {
        // Loading is async in name only: it waits for nothing.
        let loaded = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).now_or_never();
        let mut config = match loaded {
            Some(Ok(config)) => config,
            Some(Err(error)) => return Err(failure(&error, self.message(&error))),
            None => return Err(self.unusable("it did not load")),
        };
        if config.root_cert.as_ref().is_some_and(Vec::is_empty) {
            return Err(self.unusable("its certificate authority holds no certificate"));
        }
        config.default_retry = false;
        let agent = http::HeaderValue::from_static(concat!("kube-node-agent/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, agent));
        Ok(config)
    }

    fn message(&self, why: impl Display) -> String {
        format!("the kubeconfig {} cannot be used: {why}", kubeconfig::name(self.files).display())
    }

    fn unusable(&self, why: impl Display) -> CredentialsError {
        CredentialsError::Unusable(self.message(why))
    }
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
