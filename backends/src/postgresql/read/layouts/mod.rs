//! Which columns each type of object is read from, and how they make an object.

mod contents;
mod directories;
mod metadata;
mod revisions;
mod snapshots;
mod visits;

use replay_model::{Object, ObjectType, Value};
use replay_storage::{BrokenRow, Stored};

use super::links::Links;
use super::record::{self, Fields, Flaw, Record};
use super::shared::Shared;
use crate::postgresql::tables::{Column, Kind, Table};
use crate::postgresql::{sql, wire};

pub(super) struct Layout {
    pub(super) table: Table,
    /// The fields of a record, as expressions on the table. `build` takes them in this order.
    columns: &'static [Column],
    /// How many of the first columns are the table's order.
    ordered: usize,
    /// The columns that name a broken row, each with the journal's name. They are among the first.
    key: &'static [(&'static str, usize)],
    /// The columns that hold ids of shared rows.
    pointers: &'static [(&'static str, Table)],
    /// Expressions whose sum is about the bytes of a message, as far as no index limits them. Each may be null.
    sizes: &'static [&'static str],
    build: fn(Fields<'_>, &Source<'_>) -> Result<Object, Flaw>,
}

/// The rows of one object.
pub(super) struct Source<'a> {
    pub(super) record: &'a Record,
    pub(super) links: &'a Links,
    pub(super) shared: &'a Shared,
}

impl Layout {
    pub(super) fn of(object_type: ObjectType) -> &'static Self {
        match object_type {
            ObjectType::Origin => &visits::ORIGIN,
            ObjectType::OriginVisit => &visits::VISIT,
            ObjectType::OriginVisitStatus => &visits::STATUS,
            ObjectType::Content => &contents::CONTENT,
            ObjectType::SkippedContent => &contents::SKIPPED_CONTENT,
            ObjectType::Directory => &directories::DIRECTORY,
            ObjectType::Revision => &revisions::REVISION,
            ObjectType::Release => &revisions::RELEASE,
            ObjectType::Snapshot => &snapshots::SNAPSHOT,
            ObjectType::MetadataAuthority => &metadata::AUTHORITY,
            ObjectType::MetadataFetcher => &metadata::FETCHER,
            ObjectType::RawExtrinsicMetadata => &metadata::METADATA,
            ObjectType::ExtId => &metadata::EXTID,
        }
    }

    /// The columns that a scan goes by. They tell the rows apart.
    pub(super) fn order(&self) -> &'static [Column] {
        &self.columns[..self.ordered]
    }

    /// Whether its order starts with a hash. Else it starts with a serial id.
    pub(super) fn is_by_hash(&self) -> bool {
        self.columns[0].1 == Kind::Bytes
    }

    pub(super) fn has_size(&self) -> bool {
        !self.sizes.is_empty()
    }

    /// An expression.
    pub(super) fn size(&self) -> String {
        self.sizes.iter().fold("0::float8".to_owned(), |sum, size| format!("{sum} + coalesce({size}, 0)"))
    }

    /// An expression.
    pub(super) fn record(&self) -> String {
        format!("ROW({})", sql::names(self.columns))
    }

    /// Unless `fits` holds, the record is cut short after its order and its key.
    pub(super) fn record_if(&self, fits: &str) -> String {
        if !self.has_size() {
            return self.record();
        }
        let short = self.key.iter().map(|(_, index)| index + 1).fold(self.ordered, usize::max);
        format!("CASE WHEN {fits} THEN {} ELSE ROW({}) END", self.record(), sql::names(&self.columns[..short]))
    }

    pub(super) fn is_whole(&self, record: &Record) -> bool {
        record.width() == self.columns.len()
    }

    pub(super) fn pointers(&self) -> Pointers {
        let columns = self.columns.iter().enumerate().filter_map(|(index, (name, kind))| {
            self.pointers.iter().find(|(pointer, _)| pointer == name).map(|(_, table)| (index, *kind, *table))
        });
        Pointers { columns: columns.collect(), links: (self.table == Table::Snapshot).then_some(Table::Branch) }
    }

    pub(super) fn object(&self, source: &Source<'_>) -> Stored {
        (self.build)(source.record.fields_from(0), source).map_err(|flaw| self.broken(source, flaw))
    }

    pub(super) fn broken(&self, source: &Source<'_>, Flaw { field, problem }: Flaw) -> BrokenRow {
        let key = self.key.iter().map(|&(name, index)| {
            let (mut fields, kind) = (source.record.fields_from(index), self.columns[index].1);
            if name != "origin" {
                return (name, value(&mut fields, kind));
            }
            let id = fields.optional_int().unwrap_or_default();
            match source.shared.row(name, Table::Origin, id) {
                Ok(mut origin) => (name, value(&mut origin, Kind::Text)),
                Err(_) => ("origin_id", Value::Int(id.into())),
            }
        });
        let mut persons = Vec::new();
        self.pointers().follow(source.record, source.links, |table, id| {
            if table == Table::Person {
                persons.extend(revisions::person(source, "", id));
            }
        });
        BrokenRow { field, problem, key: key.collect(), persons }
    }
}

/// What is no text or no date comes as its bytes or its number.
fn value(fields: &mut Fields<'_>, kind: Kind) -> Value {
    let Some(bytes) = fields.optional_bytes() else { return Value::Nil };
    match (kind, record::int(&bytes)) {
        (Kind::Text, _) => bytes.clone().try_into().map_or(Value::Bin(bytes), Value::Str),
        (Kind::Time, Some(instant)) => record::date(instant).map_or(Value::Int(instant.into()), Value::DateTime),
        (Kind::Int8, Some(number)) => Value::Int(number.into()),
        _ => Value::Bin(bytes),
    }
}

/// Where a layout's objects hold the ids of shared rows.
pub(super) struct Pointers {
    columns: Vec<(usize, Kind, Table)>,
    links: Option<Table>,
}

impl Pointers {
    pub(super) fn follow(&self, record: &Record, links: &Links, mut visit: impl FnMut(Table, i64)) {
        let mut follow = |table, id: &[u8]| record::int(id).into_iter().for_each(|id| visit(table, id));
        for &(index, kind, table) in &self.columns {
            match (record.fields_from(index).raw(), kind) {
                (Some(ids), Kind::Ids) => wire::elements(ids).flatten().for_each(|id| follow(table, id)),
                (Some(id), _) => follow(table, id),
                (None, _) => {}
            }
        }
        if let Some(table) = self.links {
            links.iter().flatten().for_each(|id| follow(table, id));
        }
    }
}
