//! Migrates a kubeconfig in which release 0.1.0 named the certificate authority relative to its working directory.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::api::auth::kubeconfig::FILE_LIMIT;
use crate::api::auth::{Credentials, EXTENSION};
use crate::api::client::Api;
use crate::base::yaml::read_limited;
use crate::base::{disk, store};

const CLUSTER: &str = "/clusters/0/cluster";
const FILE: &str = "certificate-authority";

/// That directory is not known any more, so the authority is taken from the bootstrap kubeconfig once again.
pub async fn certificate_authority(api: &Api, bootstrap: Option<&Path>) {
    let Some(bootstrap) = bootstrap.map(Path::to_owned) else { return };
    let path = api.kubeconfig.clone();
    let Ok(Some(contents)) = disk::run(&api.kubeconfig, move || migrated(&path, &bootstrap)).await else { return };
    match store::write(api.kubeconfig.clone(), contents.to_string().into_bytes(), store::SECRET).await {
        Ok(_) => {
            tracing::info!("copied the bootstrap kubeconfig's certificate authority into {}", api.kubeconfig.display());
            api.reconnect();
        }
        Err(error) => tracing::warn!("cannot migrate the kubeconfig's certificate authority: {error}"),
    }
}

fn migrated(path: &Path, bootstrap: &Path) -> Option<Value> {
    let mut stored: Value = serde_json::from_slice(&read_limited(path, FILE_LIMIT).ok()?).ok()?;
    let named = relative_authority(&stored)?;
    if path.parent()?.join(named).try_exists().ok()? {
        return None;
    }
    let source = Credentials::read(bootstrap).ok()?.cluster;
    let (key, value) = match source.certificate_authority_data {
        Some(data) => ("certificate-authority-data", data),
        None => (FILE, source.certificate_authority?),
    };
    let cluster = stored.pointer_mut(CLUSTER)?.as_object_mut()?;
    cluster.remove(FILE);
    cluster.insert(key.to_owned(), json!(value));
    Some(stored)
}

/// The authority's path, if it is relative and the agent wrote the kubeconfig.
fn relative_authority(stored: &Value) -> Option<PathBuf> {
    let is_ours = stored["extensions"].as_array()?.iter().any(|extension| extension["name"] == EXTENSION);
    let named = PathBuf::from(stored.pointer(CLUSTER)?[FILE].as_str()?);
    (is_ours && named.is_relative()).then_some(named)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_relative_path_is_migrated() {
        for (writer, file, expected) in
            [(EXTENSION, json!("ca.crt"), true), (EXTENSION, json!("/ca"), false), ("other", json!("ca.crt"), false)]
        {
            let stored = json!({"extensions": [{"name": writer}], "clusters": [{"cluster": {FILE: file}}]});
            assert_eq!(relative_authority(&stored).is_some(), expected, "{stored}");
        }
        assert_eq!(relative_authority(&json!([])), None);
    }
}
