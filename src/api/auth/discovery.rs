//! Finds a person's kubeconfig as kubectl does.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::api::error::CredentialsError;

/// The places to look in, in their order.
pub struct KubeconfigSearch {
    flag: Option<PathBuf>,
    /// The value of `KUBECONFIG`.
    variable: OsString,
    home: Option<PathBuf>,
    agents_own: PathBuf,
}

impl KubeconfigSearch {
    pub fn new(flag: Option<PathBuf>, agents_own: PathBuf) -> KubeconfigSearch {
        let variable = env::var_os("KUBECONFIG").unwrap_or_default();
        KubeconfigSearch { flag, variable, home: env::home_dir(), agents_own }
    }

    /// The files to merge.
    pub fn files(&self) -> Result<Vec<PathBuf>, CredentialsError> {
        // A file that we lack permission to look at counts as present, so that the error names it.
        self.files_among(|path| path.try_exists().unwrap_or(true))
    }

    fn files_among(&self, exists: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>, CredentialsError> {
        if let Some(file) = &self.flag {
            return Ok(vec![file.clone()]);
        }
        if !self.variable.is_empty() {
            let files: Vec<PathBuf> = env::split_paths(&self.variable).filter(|file| exists(file)).collect();
            // Looking further could find another cluster than the one that was meant.
            if files.is_empty() {
                let listed = self.variable.display();
                let message = format!("no file in KUBECONFIG={listed} exists; correct it, or set --kubeconfig");
                return Err(CredentialsError::Unusable(message));
            }
            return Ok(files);
        }
        let personal = self.home.as_ref().map(|home| home.join(".kube/config"));
        match personal.iter().chain([&self.agents_own]).find(|file| exists(file)) {
            Some(file) => Ok(vec![file.clone()]),
            None => Err(CredentialsError::Unusable(format!(
                "there is no kubeconfig at ~/.kube/config or {}; set --kubeconfig or KUBECONFIG",
                self.agents_own.display()
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_place_that_is_named_or_has_a_file_wins() {
        let all = ["/a", "/b", "/home/.kube/config", "/own"];
        for (flag, variable, existing, expected) in [
            (Some("/flag"), "/a", &all[..], Some(vec!["/flag"])),
            (None, "/b::/gone:/a", &all, Some(vec!["/b", "/a"])),
            (None, "/gone", &all, None),
            (None, "", &all, Some(vec!["/home/.kube/config"])),
            (None, "", &["/own"], Some(vec!["/own"])),
            (None, "", &[], None),
        ] {
            let search = KubeconfigSearch {
                flag: flag.map(PathBuf::from),
                variable: variable.into(),
                home: Some("/home".into()),
                agents_own: "/own".into(),
            };
            let found = search.files_among(|path| existing.iter().any(|file| path == Path::new(file)));
            let expected = expected.map(|files| Vec::from_iter(files.into_iter().map(PathBuf::from)));
            assert_eq!(found.ok(), expected, "{flag:?} {variable:?} {existing:?}");
        }
    }
}
