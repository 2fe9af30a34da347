use replay_model::{Content, SkippedContent};

use super::{Failure, RowWriter, Rows, Table, columns, visits};

pub(super) fn rows(contents: &[&Content]) -> Rows {
    let mut rows = Rows::default();
    for content in contents {
        columns::content(&mut rows, content);
    }
    rows
}

/// The origin is noted only if it is stored already, and `ctime` is left to the server.
pub(super) async fn skipped_rows(writer: &mut RowWriter<'_>, contents: &[&SkippedContent]) -> Result<Rows, Failure> {
    let urls: Vec<_> = contents.iter().map(|content| content.origin.as_ref()).collect();
    let origins = visits::stored_origins(writer, &urls).await?;
    let mut rows = Rows::default();
    for (SkippedContent { sha1, sha1_git, sha256, blake2s256, length, reason, .. }, origin) in
        contents.iter().zip(origins)
    {
        rows.push(Table::SkippedContent, &[sha1, sha1_git, sha256, blake2s256, length, reason, &origin]);
    }
    Ok(rows)
}
