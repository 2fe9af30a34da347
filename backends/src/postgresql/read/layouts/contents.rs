use replay_model::{Content, ContentStatus, Int, Object, SkippedContent};

use super::Kind::{Bytes, Int8, Text, Time};
use super::{Fields, Flaw, Layout, Source, Table};

#[rustfmt::skip]
pub(super) const CONTENT: Layout = Layout {
    table: Table::Content,
    columns: &[
        ("sha256", Bytes), ("sha1", Bytes), ("sha1_git", Bytes), ("blake2s256", Bytes),
        ("length", Int8), ("status", Text), ("ctime", Time),
    ],
    ordered: 4,
    key: &[("sha1", 1), ("sha1_git", 2), ("sha256", 0), ("blake2s256", 3)],
    pointers: &[],
    sizes: &[],
    build: content,
};

fn content(mut row: Fields<'_>, _: &Source<'_>) -> Result<Object, Flaw> {
    Ok(Object::from(Content {
        sha256: row.bytes("sha256")?,
        sha1: row.bytes("sha1")?,
        sha1_git: row.bytes("sha1_git")?,
        blake2s256: row.bytes("blake2s256")?,
        length: length(&mut row, 0)?,
        status: row.label("status", ContentStatus::from_name)?,
        ctime: Some(row.date("ctime")?),
        data: None,
    }))
}

/// Any of its hashes may be null, so it goes by its serial id.
#[rustfmt::skip]
pub(super) const SKIPPED_CONTENT: Layout = Layout {
    table: Table::SkippedContent,
    columns: &[
        ("object_id", Int8), ("sha1", Bytes), ("sha1_git", Bytes), ("sha256", Bytes), ("blake2s256", Bytes),
        ("length", Int8), ("reason", Text), ("ctime", Time), ("origin", Int8), ("status", Text),
    ],
    ordered: 1,
    key: &[("sha1", 1), ("sha1_git", 2), ("sha256", 3), ("blake2s256", 4)],
    pointers: &[("origin", Table::Origin)],
    sizes: &["octet_length(reason)"],
    build: skipped_content,
};

fn skipped_content(mut row: Fields<'_>, source: &Source<'_>) -> Result<Object, Flaw> {
    row.raw();
    let content = SkippedContent {
        sha1: row.optional_bytes(),
        sha1_git: row.optional_bytes(),
        sha256: row.optional_bytes(),
        blake2s256: row.optional_bytes(),
        length: length(&mut row, -1)?,
        reason: row.text("reason")?,
        ctime: Some(row.date("ctime")?),
        // A takedown of the origin leaves its id here.
        origin: row.optional_int().and_then(|id| source.shared.row("origin", Table::Origin, id).ok()?.text("url").ok()),
    };
    row.label("status", |status| (status == SkippedContent::STATUS).then_some(()))?;
    Ok(content.into())
}

fn length(row: &mut Fields<'_>, least: i64) -> Result<Int, Flaw> {
    let length = row.int("length")?;
    if length < least { Err(Flaw::new("length", format_args!("{length} is below {least}"))) } else { Ok(length.into()) }
}
