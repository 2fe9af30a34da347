//! Origins, and their visits and statuses.

use replay_model::{ByteString, Object, Origin, OriginVisit, OriginVisitStatus, VisitState};

use super::Kind::{Bytes, Int8, Text, Time};
use super::{Fields, Flaw, Layout, Source, Table};

pub(super) const ORIGIN: Layout = Layout {
    table: Table::Origin,
    columns: &[("id", Int8), ("url", Text)],
    ordered: 1,
    key: &[("url", 1)],
    pointers: &[],
    sizes: &[],
    build: origin,
};

fn origin(mut row: Fields<'_>, _: &Source<'_>) -> Result<Object, Flaw> {
    row.raw();
    Origin::from_url(row.text("url")?).map(Object::from).map_err(|error| Flaw::new("url", error))
}

pub(super) const VISIT: Layout = Layout {
    table: Table::Visit,
    columns: &[("origin", Int8), ("visit", Int8), ("date", Time), ("type", Text)],
    ordered: 2,
    key: &[("origin", 0), ("visit", 1)],
    pointers: &[("origin", Table::Origin)],
    sizes: &["octet_length(type)"],
    build: visit,
};

fn visit(mut row: Fields<'_>, source: &Source<'_>) -> Result<Object, Flaw> {
    let (origin, visit) = (url(&mut row, source)?, row.int("visit")?);
    if visit == 0 {
        return Err(Flaw::new("visit", "it is 0, which in a journal means a visit without a number"));
    }
    Ok(OriginVisit { origin, visit: Some(visit.into()), date: row.date("date")?, visit_type: row.text("type")? }.into())
}

#[rustfmt::skip]
pub(super) const STATUS: Layout = Layout {
    table: Table::VisitStatus,
    columns: &[
        ("origin", Int8), ("visit", Int8), ("date", Time), ("status", Text), ("snapshot", Bytes), ("type", Text),
    ],
    ordered: 3,
    key: &[("origin", 0), ("visit", 1), ("date", 2)],
    pointers: &[("origin", Table::Origin)],
    sizes: &["octet_length(type)"],
    build: status,
};

fn status(mut row: Fields<'_>, source: &Source<'_>) -> Result<Object, Flaw> {
    Ok(Object::from(OriginVisitStatus {
        origin: url(&mut row, source)?,
        visit: row.int("visit")?.into(),
        date: row.date("date")?,
        status: row.label("status", VisitState::from_name)?,
        snapshot: row.optional_bytes(),
        visit_type: row.optional_text("type")?,
    }))
}

fn url(row: &mut Fields<'_>, source: &Source<'_>) -> Result<ByteString, Flaw> {
    source.shared.row("origin", Table::Origin, row.int("origin")?)?.text("origin")
}
