//! Files that the agent writes: always whole or not at all, and versioned in the state directory.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::disk;
use super::yaml::read_limited;

pub const PUBLIC: u32 = 0o644;
pub const SECRET: u32 = 0o600;
const SIZE_LIMIT: u64 = 32 << 20;

/// The contents of one file in the state directory.
pub trait Stored: Serialize + DeserializeOwned {
    const FILE: &'static str;
    const VERSION: u32;
    const MODE: u32 = PUBLIC;
}

/// The version of a JSON document, whatever shape the rest of it has.
pub fn version_of(document: &[u8]) -> serde_json::Result<u32> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    serde_json::from_slice(document).map(|head: Head| head.version)
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    contents: &'a T,
}

/// A file that is damaged or of another version is reported and counts as absent.
pub async fn load<T: Stored>(state_dir: &Path) -> Option<T> {
    let path = state_dir.join(T::FILE);
    match read(&path, SIZE_LIMIT).await.and_then(|bytes| decode(&bytes)) {
        Ok(contents) => Some(contents),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => {
            tracing::warn!("ignoring {}, which is damaged or unreadable: {error}", path.display());
            None
        }
    }
}

pub async fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = path.to_owned();
    disk::run(path, move || read_limited(&file, limit)).await?
}

fn decode<T: Stored>(bytes: &[u8]) -> io::Result<T> {
    let version = version_of(bytes)?;
    if version != T::VERSION {
        return Err(io::Error::other(format!("it has version {version}, and this release reads {}", T::VERSION)));
    }
    Ok(serde_json::from_slice(bytes)?)
}

pub async fn save<T: Stored>(state_dir: &Path, contents: &T) -> Result<(), String> {
    let bytes = serde_json::to_vec(&Versioned { version: T::VERSION, contents }).map_err(|error| error.to_string())?;
    write(state_dir.join(T::FILE), bytes, T::MODE).await.map(drop)
}

/// Makes the file hold `bytes`, and says whether that changed it. A slow disk holds up only the caller.
pub async fn write(path: PathBuf, bytes: Vec<u8>, mode: u32) -> Result<bool, String> {
    let (file, shown) = (path.clone(), path.display());
    disk::run(&path, move || replace(&file, &bytes, mode)).await.flatten().map_err(|error| {
        format!("cannot write {shown}: {error}; make its directory writable for the service, with space to spare")
    })
}

/// Makes `target` hold `bytes` for all to read, and `path` a link to it. Whoever watches the link's directory sees a
/// rename there after every change: containerd reloads on that, but not on a file that is merely created.
pub async fn write_behind_link(path: PathBuf, target: PathBuf, bytes: Vec<u8>) -> Result<(), String> {
    let failure = format!("cannot make {} a link to {}", path.display(), target.display());
    let link = path.clone();
    let written = disk::run(&path, move || relink(&link, &target, &bytes)).await;
    written.flatten().map_err(|error| format!("{failure}: {error}"))
}

fn relink(path: &Path, target: &Path, bytes: &[u8]) -> io::Result<()> {
    // A draft is left by a run that ended before the rename.
    let draft = &path.with_added_extension("tmp");
    if fs::read_link(path).is_ok_and(|found| found == target) && holds(target, bytes) && !draft.is_symlink() {
        return Ok(());
    }
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    create_directory(directory)?;
    remove(draft)?;
    symlink(target, draft)?;
    let published = replace(target, bytes, PUBLIC).and_then(|_| fs::rename(draft, &path));
    if published.is_err() {
        remove(draft)?;
    }
    published?;
    File::open(directory)?.sync_all()
}

pub fn holds(path: &Path, bytes: &[u8]) -> bool {
    read_limited(path, bytes.len() as u64).is_ok_and(|found| found == bytes)
}

fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<bool> {
    if holds(path, bytes) {
        return Ok(false);
    }
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    create_directory(directory)?;
    let draft = path.with_added_extension("tmp");
    remove(&draft)?;
    let published = write_new(&draft, bytes, mode).and_then(|()| fs::rename(&draft, &path));
    if published.is_err() {
        remove(&draft)?;
    }
    published?;
    File::open(directory)?.sync_all()?;
    Ok(true)
}

/// Open to readers whatever the umask. One that exists keeps its mode.
pub(super) fn create_directory(directory: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = directory.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::create_dir_all(directory)?;
    missing.into_iter().try_for_each(|made| fs::set_permissions(made, Permissions::from_mode(0o755)))
}

fn write_new(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    // The umask must not hide a public file.
    file.set_permissions(Permissions::from_mode(mode))?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Says whether there was a file to delete.
pub async fn delete(path: &Path) -> io::Result<bool> {
    let file = path.to_owned();
    disk::run(path, move || remove(&file)).await?
}

/// As [`delete`], for a command, which may block.
pub fn remove(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        _ => fs::remove_file(path).map(|()| true),
    }
}
