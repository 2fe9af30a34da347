use replay_model::{Content, SkippedContent};

use super::{Failure, RowWriter, Rows, Table, columns, visits};

pub(super) async fn add(writer: &mut RowWriter<'_>, contents: &[&Content]) -> Result<(), Failure> {
    let mut rows = Rows::default();
    for content in contents {
        columns::content(&mut rows, content);
    }
    writer.store(&rows).await
}

/// The origin is noted only if it is stored already, and `ctime` is left to the server.
pub(super) async fn add_skipped(writer: &mut RowWriter<'_>, contents: &[&SkippedContent]) -> Result<(), Failure> {
    let urls: Vec<_> = contents.iter().map(|content| content.origin.as_ref()).collect();
    let origins = visits::stored_origins(writer, &urls).await?;
    let mut rows = Rows::default();
    for (SkippedContent { sha1, sha1_git, sha256, blake2s256, length, reason, .. }, origin) in
        contents.iter().zip(origins)
    {
        rows.push(Table::SkippedContent, &[sha1, sha1_git, sha256, blake2s256, length, reason, &origin]);
    }
    writer.store(&rows).await
}
