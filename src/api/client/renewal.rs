//! Keeps the client in step with the kubeconfig and its plugin. Neither can hold up a request for long.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use kube::config::ExecConfig;

use super::connection::{self, ClientHandle, Loaded};
use super::state::{Api, Role};
use crate::api::auth::{Issued, Plugin};
use crate::api::error::CredentialsError;
use crate::base::disk;
use crate::health::Severity;

const CREDENTIALS_SUBJECT: &str = "the credentials";
const PLUGIN_SUBJECT: &str = "the exec plugin";
/// How long a request waits for the files while it has a client that works.
const WAIT_FOR_FILES: Duration = Duration::from_secs(1);
const SYSTEM_AUTHORITIES: &str = "/etc/ssl";

impl Api {
    /// A client for the credentials as they are on disk now, or else for the last good ones.
    pub(super) async fn handle(&self) -> Result<ClientHandle, CredentialsError> {
        #[cfg(test)]
        if let Some(handle) = &self.scripted {
            return Ok(handle.clone());
        }
        let mut plugin = self.plugin.lock().await;
        let exec = self.reload_files().await?;
        if let Some(rejected) = self.rejected.take() {
            plugin.forget(&rejected);
        }
        let issued = self.ask_plugin(&mut plugin, exec).await?;
        let handle = self.connection.borrow().handle.clone();
        match handle {
            Some(handle) if handle.carries(issued.as_ref()) => Ok(handle),
            _ => self.build(issued).await,
        }
    }

    /// Reads the files if they have changed. Returns the plugin of the credentials in use, if they have one.
    pub(super) async fn reload_files(&self) -> Result<Option<ExecConfig>, CredentialsError> {
        if !self.files.is_empty() {
            self.read_if_changed().await;
        }
        let connection = self.connection.borrow();
        match &connection.credentials {
            Some(credentials) => Ok(credentials.config.auth_info.exec.clone()),
            None => Err(connection.load_error.clone().unwrap_or_else(unread)),
        }
    }

    async fn read_if_changed(&self) {
        let has_client = self.connection.borrow().handle.is_some();
        let stamps = self.connection.borrow().stamps.clone();
        let (files, names) = (self.files.clone(), self.names().clone());
        let read = move || if has_client && stamps.are_current() { None } else { Some(Loaded::read(&files, &names)) };
        let loaded = tokio::select! {
            loaded = disk::run(&self.kubeconfig, read) => loaded,
            () = tokio::time::sleep(WAIT_FOR_FILES), if has_client => Ok(None),
        };
        match loaded {
            Ok(None) => {}
            Ok(Some(loaded)) => self.adopt(loaded),
            Err(error) => {
                let shown = self.kubeconfig.display();
                let why = format!("cannot read the kubeconfig {shown} or a file that it names: {error}");
                self.adopt(Loaded { outcome: Err(CredentialsError::Unusable(why)), stamps: Default::default() });
            }
        }
    }

    fn adopt(&self, loaded: Loaded) {
        let before = self.certificate();
        let is_usable = loaded.outcome.is_ok();
        self.connection.borrow_mut().adopt(loaded);
        let connection = self.connection.borrow();
        let Some(credentials) = &connection.credentials else { return };
        match &connection.load_error {
            Some(load_error) => {
                let message = format!("{load_error}; keeping the previous credentials");
                self.health.raise(CREDENTIALS_SUBJECT, Severity::Warning, message);
            }
            None => self.health.clear(CREDENTIALS_SUBJECT),
        }
        if let Some(new) = &credentials.certificate
            && before.as_ref() != Some(new)
        {
            tracing::info!("using a certificate for {}, valid until {}", new.user, new.not_after);
        }
        if self.role != Role::Bootstrap {
            let expiry = credentials.certificate.as_ref().map(|certificate| certificate.not_after.as_second());
            self.health.metrics.certificate_expiry.set(expiry);
        }
        if is_usable {
            self.loaded.notify_waiters();
        }
    }

    async fn ask_plugin(
        &self,
        plugin: &mut Plugin,
        exec: Option<ExecConfig>,
    ) -> Result<Option<Rc<Issued>>, CredentialsError> {
        let issued = match exec {
            Some(exec) => plugin.credential(&exec).await.map(Some),
            None => {
                *plugin = Plugin::default();
                Ok(None)
            }
        };
        match (&issued, plugin.failure()) {
            (Ok(_), Some(why)) => {
                self.health.raise(PLUGIN_SUBJECT, Severity::Warning, format!("{why}; keeping its last credential"));
            }
            (Ok(_), None) => self.health.clear(PLUGIN_SUBJECT),
            (Err(_), _) => {}
        }
        issued.map_err(|why| CredentialsError::PluginFailed { kubeconfig: self.kubeconfig.clone(), why })
    }

    async fn build(&self, issued: Option<Rc<Issued>>) -> Result<ClientHandle, CredentialsError> {
        let credentials = self.connection.borrow().credentials.clone().ok_or_else(unread)?;
        let config = connection::with_issued(&credentials, issued.as_deref());
        let (names, kubeconfig) = (self.names().clone(), self.kubeconfig.clone());
        let built = disk::run(Path::new(SYSTEM_AUTHORITIES), move || connection::build(config, &names, &kubeconfig));
        let client = built
            .await
            .map_err(|error| CredentialsError::Unusable(format!("cannot read {SYSTEM_AUTHORITIES}: {error}")))?;
        // The plugin's credential may be the cause, so the next request runs the plugin again.
        let client = client.inspect_err(|_| self.rejected.set(issued.clone()))?;
        let handle = ClientHandle::new(client, &credentials, issued);
        self.connection.borrow_mut().handle = Some(handle.clone());
        Ok(handle)
    }
}

fn unread() -> CredentialsError {
    CredentialsError::Unusable("the kubeconfig has not been read".to_owned())
}
