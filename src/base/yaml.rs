//! YAML (and so JSON) as people save it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_saphyr::Error;

/// Reads a file of at most `limit` bytes.
pub fn read_limited(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("larger than the limit of {} KiB", limit / 1024),
        ));
    }
    Ok(bytes)
}

/// The error gives the line but quotes none of the document, which may hold secrets.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    // To YAML an unquoted `!docker0` is a tag on an empty value, which must not pass for an empty setting.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false, reject_unsupported_tags: true };
    serde_saphyr::from_slice_with_options(bytes, options).map_err(|error| match error {
        Error::UnsupportedTag { .. } | Error::TaggedScalarCannotDeserializeIntoString { .. } => {
            format!("{error}; put quotes around a value that starts with !")
        }
        _ => error.to_string(),
    })
}
