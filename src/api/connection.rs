//! The credentials in use and the client built from them, replaced when the files change or its connections die.

use std::path::{Path, PathBuf};

use kube::Client;
use kube::client::RustlsTlsError;

use super::credentials::{Credentials, Stamps};
use super::error::CredentialsError;
use super::{cause, connector, kubeconfig};

#[derive(Clone, Default)]
pub struct Connection {
    /// The last that were good.
    pub credentials: Option<Credentials>,
    /// Absent once its connections have been dropped.
    pub client: Option<Client>,
    /// Why the files on disk are not the credentials in use.
    pub trouble: Option<CredentialsError>,
    stamps: Stamps,
}

impl Connection {
    pub fn is_current(&self) -> bool {
        self.client.is_some() && self.stamps.are_current()
    }

    /// Blocks, since an exec plugin may run. Files that cannot be used leave the last good credentials in place.
    pub fn renewed(self, files: &[PathBuf]) -> Connection {
        let mut stamps = Stamps::default();
        match load(files, &mut stamps) {
            Ok((credentials, client)) => {
                Connection { credentials: Some(credentials), client: Some(client), trouble: None, stamps }
            }
            Err(trouble) => {
                let client = self.client.or_else(|| connector::build(&self.credentials.as_ref()?.config).ok());
                Connection { credentials: self.credentials, client, trouble: Some(trouble), stamps }
            }
        }
    }

    pub fn usable_client(&self) -> Result<Client, CredentialsError> {
        match (&self.client, &self.trouble) {
            (Some(client), _) => Ok(client.clone()),
            (None, Some(trouble)) => Err(trouble.clone()),
            (None, None) => Err(CredentialsError::Unusable("the kubeconfig has not been read".to_owned())),
        }
    }
}

fn load(files: &[PathBuf], stamps: &mut Stamps) -> Result<(Credentials, Client), CredentialsError> {
    let credentials = Credentials::read_noting(files, stamps)?;
    let client = connector::build(&credentials.config).map_err(|error| explain(&error, &kubeconfig::name(files)))?;
    Ok((credentials, client))
}

fn explain(error: &kube::Error, kubeconfig: &Path) -> CredentialsError {
    if let Some(why) = cause::plugin_failure(error) {
        return CredentialsError::PluginFailed { kubeconfig: kubeconfig.to_owned(), why };
    }
    let why = match error {
        // kube's own message may quote a line of the key.
        kube::Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => {
            "the client certificate or its key is not whole PEM".to_owned()
        }
        other => other.to_string(),
    };
    CredentialsError::Unusable(format!("the credentials in {} cannot be used: {why}", kubeconfig.display()))
}
