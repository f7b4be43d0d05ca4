//! Writes files atomically, and loads and saves the versioned files of the state directory.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::disk;
use super::yaml::read_limited;

pub const PUBLIC: u32 = 0o644;
pub const SECRET: u32 = 0o600;
const SIZE_LIMIT: u64 = 32 << 20;
const READ_ATTEMPTS: u32 = 3;
const READ_PAUSE: Duration = Duration::from_millis(100);
const WHY_PROTECTED: &str = "it could not be read, and what it holds would be lost";

/// The contents of one file in the state directory.
pub trait Stored: Serialize + DeserializeOwned {
    const FILE: &'static str;
    const VERSION: u32;
    const MODE: u32 = PUBLIC;
    /// Whether the agent learns all of it again, so that it may be replaced without having been loaded.
    const IS_CACHE: bool = true;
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

/// Why a stored file cannot be loaded, other than that it is absent.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
    #[error("is damaged: {0}")]
    Damaged(io::Error),
}

/// A file that is unusable is reported and counts as absent.
pub async fn load<T: Stored>(state_dir: &Path) -> Option<T> {
    try_load(state_dir).await.unwrap_or_else(|why| {
        tracing::warn!("ignoring {}, which {why}", state_dir.join(T::FILE).display());
        None
    })
}

/// `None` only if there is no such file. [`save`] and [`remove`] refuse to touch a file that was
/// [unreadable](Unusable::Unreadable): a cache until it is readable, and any other file until it has been loaded.
pub async fn try_load<T: Stored>(state_dir: &Path) -> Result<Option<T>, Unusable> {
    let path = state_dir.join(T::FILE);
    let mut found = read_stored(&path).await;
    for _ in 1..READ_ATTEMPTS {
        if matches!(&found, Err(Unusable::Unreadable(error)) if error.kind() != io::ErrorKind::TimedOut) {
            tokio::time::sleep(READ_PAUSE).await;
            found = read_stored(&path).await;
        }
    }
    found?.map(|bytes| decode(&bytes).map_err(Unusable::Damaged)).transpose()
}

async fn read_stored(path: &Path) -> Result<Option<Vec<u8>>, Unusable> {
    let file = path.to_owned();
    let reading = disk::run(path, move || match read_limited(&file, SIZE_LIMIT) {
        // A dangling link is not absence: its target may be on a file system that is not mounted yet.
        Err(error) if is_missing(&error) && !file.is_symlink() => Ok(None),
        read => read.map(Some),
    });
    let found = reading.await.flatten().map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => Unusable::Damaged(error),
        _ => Unusable::Unreadable(error),
    });
    match found {
        Err(Unusable::Unreadable(_)) => unread().insert(path.to_owned()),
        _ => unread().remove(path),
    };
    found
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Whether the last reading of the file failed.
pub fn is_unread<T: Stored>(state_dir: &Path) -> bool {
    unread().contains(&state_dir.join(T::FILE))
}

/// The stored files whose last reading failed.
fn unread() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    static UNREAD: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    UNREAD.lock().unwrap_or_else(PoisonError::into_inner)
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
    let path = state_dir.join(T::FILE);
    if is_unread::<T>(state_dir) {
        let may_replace = T::IS_CACHE && !matches!(read_stored(&path).await, Err(Unusable::Unreadable(_)));
        if !may_replace {
            let remedy = "make it readable or delete it, and restart the service";
            return Err(format!("{} stays as it is: {WHY_PROTECTED}; {remedy}", path.display()));
        }
    }
    write(path, bytes, T::MODE).await.map(drop)
}

/// Makes the file hold `bytes`, and says whether that changed it. A slow disk holds up only the caller.
pub async fn write(path: PathBuf, bytes: Vec<u8>, mode: u32) -> Result<bool, String> {
    let (file, shown) = (path.clone(), path.display());
    disk::run(&path, move || replace(&file, &bytes, mode)).await.flatten().map_err(|error| {
        format!("cannot write {shown}: {error}; make its directory writable for the service, with space to spare")
    })
}

/// Does not read the file whole: malloc would keep that much memory for each thread that has done so.
pub fn holds(path: &Path, bytes: &[u8]) -> bool {
    File::open(path).is_ok_and(|file| BufReader::new(file).bytes().map(Result::ok).eq(bytes.iter().copied().map(Some)))
}

fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<bool> {
    if holds(path, bytes) {
        return Ok(false);
    }
    rename_into_place(path, |temporary| write_new(temporary, bytes, mode)).map(|()| true)
}

/// Makes `path` a program with these contents. One that is running from there goes on. Blocks.
pub fn install(path: &Path, contents: impl Read) -> io::Result<()> {
    rename_into_place(path, |temporary| write_new(temporary, contents, 0o755))
}

/// Has `create` make a temporary file beside `path`, and renames that to `path`.
fn rename_into_place(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    create_directory(directory)?;
    let temporary = path.with_added_extension("tmp");
    remove(&temporary)?;
    if let Err(error) = create(&temporary).and_then(|()| fs::rename(&temporary, &path)) {
        remove(&temporary)?;
        return Err(error);
    }
    File::open(directory)?.sync_all()
}

/// A new directory gets mode 755 whatever the umask. One that exists keeps its mode.
pub fn create_directory(directory: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = directory.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::create_dir_all(directory)?;
    missing.into_iter().try_for_each(|made| fs::set_permissions(made, Permissions::from_mode(0o755)))
}

fn write_new(path: &Path, mut contents: impl Read, mode: u32) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    // The umask must not hide a public file.
    file.set_permissions(Permissions::from_mode(mode))?;
    io::copy(&mut contents, &mut file)?;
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
        _ if unread().contains(path) => Err(io::Error::other(WHY_PROTECTED)),
        _ => fs::remove_file(path).map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::base::testing::{Scratch, with_paused_time};

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Number<const IS_CACHE: bool> {
        value: u8,
    }

    impl<const IS_CACHE: bool> Stored for Number<IS_CACHE> {
        const FILE: &'static str = "number.json";
        const VERSION: u32 = 1;
        const IS_CACHE: bool = IS_CACHE;
    }

    /// Returns the file's path, once a load has failed and the file is back.
    async fn fail_to_load<const IS_CACHE: bool>(state: &Path) -> PathBuf {
        let (path, away) = (state.join("number.json"), state.join("away"));
        save(state, &Number::<IS_CACHE> { value: 1 }).await.unwrap();
        fs::rename(&path, &away).unwrap();
        symlink("unmounted", &path).unwrap();
        assert!(matches!(try_load::<Number<IS_CACHE>>(state).await, Err(Unusable::Unreadable(_))));
        assert!(save(state, &Number::<IS_CACHE> { value: 2 }).await.unwrap_err().contains("make it readable"));
        assert!(delete(&path).await.is_err() && path.is_symlink());
        fs::rename(&away, &path).unwrap();
        path
    }

    #[test]
    fn a_file_that_could_not_be_read_stays_until_it_has_been_loaded() {
        with_paused_time(async {
            let state = Scratch::new();
            let path = fail_to_load::<false>(state.path()).await;
            assert!(save(state.path(), &Number::<false> { value: 2 }).await.is_err() && remove(&path).is_err());
            assert_eq!(load(state.path()).await, Some(Number::<false> { value: 1 }));
            save(state.path(), &Number::<false> { value: 2 }).await.unwrap();
        })
    }

    #[test]
    fn a_cache_is_brought_up_to_date_once_it_is_readable() {
        with_paused_time(async {
            let state = Scratch::new();
            fail_to_load::<true>(state.path()).await;
            save(state.path(), &Number::<true> { value: 2 }).await.unwrap();
            assert_eq!(load(state.path()).await, Some(Number::<true> { value: 2 }));
        })
    }
}
