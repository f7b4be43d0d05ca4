//! The directory of CNI files, as a container runtime finds it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::conf::{self, NetworkList};
use super::file::SIZE_LIMIT;
use crate::base::disk;
use crate::base::yaml::read_limited;

/// Shows that CRI-O runs. Only its existence is checked, since the service's unit hides its contents.
const CRIO_DIRECTORY: &str = "/run/crio";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CniDirectory {
    /// The files that a runtime takes for other networks, in the order in which it tries them.
    pub rivals: Vec<PathBuf>,
    /// The MTU in our file, if a runtime can use that file.
    pub mtu: Option<u32>,
    /// Whether the runtime uses the next file while ours is held after a boot. CRI-O does, and containerd does not.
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
                && (file.is_file() || !file.exists())
        };
        let ours = conf::path(directory);
        let is_rival = |file: &PathBuf| {
            *file != ours && !read_limited(file, SIZE_LIMIT).is_ok_and(|contents| conf::delegates_to_us(&contents))
        };
        let files = fs::read_dir(directory)?.flatten().map(|entry| entry.path());
        let mut rivals: Vec<PathBuf> = files.filter(is_network).filter(is_rival).collect();
        rivals.sort();
        let list = match read_limited(&ours, SIZE_LIMIT) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => NetworkList::default(),
            read => NetworkList::parse(&read?),
        };
        Ok(CniDirectory {
            rivals,
            mtu: list.settings().filter(|_| !list.is_held()).map(|settings| settings.mtu),
            runtime_falls_back: Path::new(CRIO_DIRECTORY).exists(),
        })
    }
}
