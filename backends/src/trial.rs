//! Trying a storage without leaving a trace.

use std::fs::OpenOptions;
use std::path::Path;

use futures::future::BoxFuture;

use crate::Error;

/// Ends with what it found to be in order.
pub type Trial<'a> = BoxFuture<'a, Result<&'static str, Error>>;

/// Whether the file that the config's `key` names could be written or created. It is not.
pub(crate) fn of_file(path: &Path, key: &str) -> Result<&'static str, Error> {
    let outcome = match path.metadata() {
        // Opening a pipe would wait for its reader.
        Ok(metadata) if !metadata.is_file() && !metadata.is_dir() => Ok("a pipe or a device, which is not tried"),
        Ok(_) => OpenOptions::new().append(true).open(path).map(|_| "the file can be written"),
        Err(_) => tempfile::tempfile_in(Path::new(".").join(path).with_file_name("."))
            .map(|_| "the file will be created at first use"),
    };
    outcome.map_err(|error| {
        let remedy = format!("Set `{key}` to a file that this user may write to, in a folder that exists.");
        Error::setup(format!("cannot write {}: {error}", path.display()), remedy)
    })
}
