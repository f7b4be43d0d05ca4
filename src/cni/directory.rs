//! The directory of CNI files, as a container runtime finds it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::conf;
use crate::base::disk;

/// Shows that CRI-O runs. Only its existence is checked, since the service's unit hides its contents.
const CRIO_DIRECTORY: &str = "/run/crio";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CniDirectory {
    /// The files that a runtime takes for networks, in the order in which it tries them.
    pub networks: Vec<PathBuf>,
    /// The MTU in our file, if the file exists and is valid.
    pub mtu: Option<u32>,
    pub is_link: bool,
    /// Whether the runtime uses the next file while our link dangles. CRI-O does, and containerd does not.
    pub runtime_falls_back: bool,
}

impl CniDirectory {
    pub async fn read(directory: &Path) -> Result<CniDirectory, String> {
        let owned = directory.to_owned();
        match disk::run(directory, move || CniDirectory::read_now(&owned)).await.flatten() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(CniDirectory::default()),
            outcome => outcome.map_err(|error| format!("cannot read {}: {error}", directory.display())),
        }
    }

    fn read_now(directory: &Path) -> io::Result<CniDirectory> {
        let is_network = |file: &PathBuf| {
            file.extension().is_some_and(|it| ["conf", "conflist", "json"].iter().any(|known| it == *known))
                && !file.is_dir()
        };
        let mut networks: Vec<PathBuf> =
            fs::read_dir(directory)?.flatten().map(|entry| entry.path()).filter(is_network).collect();
        networks.sort();
        let ours = match fs::read(conf::path(directory)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let ours: serde_json::Value = serde_json::from_slice(&ours).unwrap_or_default();
        Ok(CniDirectory {
            networks,
            mtu: ours["plugins"][0]["mtu"].as_u64().and_then(|mtu| mtu.try_into().ok()),
            is_link: conf::path(directory).is_symlink(),
            runtime_falls_back: Path::new(CRIO_DIRECTORY).exists(),
        })
    }
}
