//! Rewrites the config file, which is the operator's: its owner and mode stay, and so does a link to it.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use super::Line;
use super::pod_network::remove_file;
use crate::base::store;
use crate::config::{self, joined};

/// `None` if there is none.
pub async fn read(path: &Path) -> Result<Option<String>, String> {
    let unreadable = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}; check --config", path.display());
    match store::read(path, config::SIZE_LIMIT).await {
        Ok(bytes) => String::from_utf8(bytes).map(Some).map_err(|error| unreadable(&error)),
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) => Err(unreadable(&error)),
    }
}

pub async fn write(path: &Path, text: &str) -> Result<(), String> {
    if path.symlink_metadata().is_err() {
        return store::write(path.to_owned(), text.into(), store::PUBLIC).await.map(drop);
    }
    let file = path.metadata().ok().filter(Metadata::is_file).zip(path.canonicalize().ok());
    let (found, target) = file.ok_or_else(|| format!("{} leads to no regular file; check --config", path.display()))?;
    if store::write(target.clone(), text.into(), found.mode() & 0o777).await? {
        chown(&target, Some(found.uid()), Some(found.gid()))
            .map_err(|error| format!("cannot give {} its owner back: {error}", target.display()))?;
    }
    Ok(())
}

/// Takes out what `join` added. The lines are shown, since someone may have edited them.
pub async fn remove_block(path: &Path) -> Vec<Line> {
    let Ok(Some(text)) = read(path).await else { return Vec::new() };
    let Some((rest, removed)) = joined::without_block(&text) else { return Vec::new() };
    let outcome = if rest.is_empty() && !path.is_symlink() {
        remove_file(path).transpose().map(drop)
    } else {
        write(path, &rest).await
    };
    match outcome {
        Ok(()) => removed.iter().map(|line| Ok(format!("removed from {}: {line}", path.display()))).collect(),
        Err(why) => vec![Err(why)],
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::base::testing::Scratch;

    #[tokio::test]
    async fn a_link_and_the_mode_are_kept_and_a_dangling_link_is_refused() {
        let scratch = Scratch::new();
        let (link, file) = (scratch.path().join("link"), scratch.path().join("file"));
        symlink(&file, &link).unwrap();
        assert!(read(&link).await.is_err() && write(&link, "new").await.is_err());
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        write(&link, "new").await.unwrap();
        assert!(link.is_symlink());
        assert_eq!((read(&file).await, file.metadata().unwrap().mode() & 0o777), (Ok(Some("new".into())), 0o640));
    }
}
