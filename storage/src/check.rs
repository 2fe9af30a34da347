//! What `replay check` asks of a backend or a layer.

use std::fs::OpenOptions;
use std::path::Path;

use futures::future::BoxFuture;
use replay_common::Error;

/// Tries a server or a file, and changes nothing. It ends with a few words on what was found in order.
pub type Check<'a> = BoxFuture<'a, Result<&'static str, Error>>;

/// What the [`Check`] of a backend usually finds.
pub const WRITABLE: &str = "the schema and the right to write are in order";

/// Checks that the file which the config's `key` names could be written or created, and does neither.
pub fn check_file(path: &Path, key: &str) -> Result<&'static str, Error> {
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
