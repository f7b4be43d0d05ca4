//! The credentials in use and the client built from them, replaced when the files change or its connections die.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use kube::Client;

use super::connector;
use super::names::DnsCache;
use crate::api::auth::{Credentials, Issued, Stamps, kubeconfig};
use crate::api::error::CredentialsError;

/// A client, and what it was made with.
#[derive(Clone)]
pub struct ClientHandle {
    pub client: Client,
    /// The host that its connections go to: the server, or a proxy.
    pub first_hop: Rc<str>,
    pub issued: Option<Rc<Issued>>,
}

#[derive(Default)]
pub struct Connection {
    /// The last that could be used.
    pub credentials: Option<Credentials>,
    /// Absent once its connections have been dropped.
    pub handle: Option<ClientHandle>,
    /// Why the files on disk are not the credentials in use.
    pub load_error: Option<CredentialsError>,
    pub stamps: Stamps,
}

/// The result of reading the files and building a client from them.
pub struct Loaded {
    pub outcome: Result<(Credentials, Client), CredentialsError>,
    pub stamps: Stamps,
}

impl Loaded {
    /// Blocks.
    pub fn read(files: &[PathBuf], names: &DnsCache) -> Loaded {
        let mut stamps = Stamps::default();
        let outcome = Credentials::read_noting(files, &mut stamps).and_then(|credentials| {
            let client = build(with_issued(&credentials, None), names, &kubeconfig::name(files))?;
            Ok((credentials, client))
        });
        Loaded { outcome, stamps }
    }
}

impl Connection {
    /// Files that cannot be used leave the last good credentials in place.
    pub fn adopt(&mut self, loaded: Loaded) {
        self.stamps = loaded.stamps;
        match loaded.outcome {
            Ok((credentials, client)) => {
                self.handle = Some(ClientHandle::new(client, &credentials, None));
                self.credentials = Some(credentials);
                self.load_error = None;
            }
            Err(load_error) => self.load_error = Some(load_error),
        }
    }
}

impl ClientHandle {
    pub fn new(client: Client, credentials: &Credentials, issued: Option<Rc<Issued>>) -> ClientHandle {
        let url = credentials.config.proxy_url.as_ref().unwrap_or(&credentials.config.cluster_url);
        ClientHandle { client, first_hop: url.host().unwrap_or_default().into(), issued }
    }

    pub fn carries(&self, issued: Option<&Rc<Issued>>) -> bool {
        self.issued.as_ref().map(Rc::as_ptr) == issued.map(Rc::as_ptr)
    }
}

/// The client's settings, with the exec plugin replaced by its credential.
pub fn with_issued(credentials: &Credentials, issued: Option<&Issued>) -> kube::Config {
    let mut config = credentials.config.clone();
    config.auth_info.exec = None;
    if let Some(issued) = issued {
        issued.put_into(&mut config.auth_info);
    }
    config
}

/// Blocks, since it may read the system's certificate authorities.
pub fn build(config: kube::Config, names: &DnsCache, kubeconfig: &Path) -> Result<Client, CredentialsError> {
    connector::build(&config, names).map_err(|error| {
        let why = match error {
            kube::Error::Service(why) => why.to_string(),
            other => other.to_string(),
        };
        CredentialsError::Unusable(format!("the credentials in {} cannot be used: {why}", kubeconfig.display()))
    })
}
