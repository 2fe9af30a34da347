//! Reads objects by their keys, or by a SWHID.

use std::collections::{BTreeMap, HashSet};

use replay_model::{Object, Swhid, SwhidKind};
use replay_storage::{Entry, Page, Stored};
use tokio_postgres::types::Type;

use super::assemble;
use super::layouts::Layout;
use super::links::LINK_BYTES;
use super::record::Records;
use super::view::View;
use crate::postgresql::client::{Failure, Statement};
use crate::postgresql::objects::push_key;
use crate::postgresql::rows::Rows;
use crate::postgresql::sql::{self, Absent};
use crate::postgresql::tables::{Kind, Table};
use crate::postgresql::wire::Row;

/// A stored object is read if it is at most this many times the size of the one asked for, plus its share of the spare.
/// A larger one is sure to differ.
const LARGEST_RATIO: usize = 4;
const SPARE_BYTES: usize = 32 << 20;
/// More than any row holds.
const NO_LIMIT: usize = u32::MAX as usize;

pub(super) async fn get(view: &mut View<'_>, layout: &Layout, batch: &[Entry]) -> Result<Vec<Option<Stored>>, Failure> {
    let origins = origin_ids(view, batch).await?;
    let (mut keys, mut places, mut allowances, mut scratch) = (Rows::default(), Vec::new(), Vec::new(), Vec::new());
    let spare = SPARE_BYTES / batch.len().min(Page::OBJECTS);
    for (object, origin) in batch.iter().zip(origins) {
        let place = push_key(&mut keys, object, origin);
        allowances.resize(keys.len(), 0);
        allowances[place] = (LARGEST_RATIO * size(object, &mut scratch) + spare).max(allowances[place]);
        places.push(place);
    }

    // Neighbouring keys are on one page of the index.
    let mut order = Vec::from_iter(0..keys.len());
    order.sort_unstable_by_key(|place| keys.get(*place));
    let asked = Vec::from_iter(order.iter().map(|place| keys.get(*place).with_id(allowances[*place] as i64)));
    let answer: Records = view.ask(by_keys(layout, &asked)).await?.column(0)?;
    let (found, records): (Vec<_>, Vec<_>) =
        order.into_iter().zip(answer.iter()).filter_map(|(place, record)| Some((place, record?))).unzip();
    let allowances = Vec::from_iter(found.iter().map(|place| allowances[*place]));

    let mut objects = vec![None; keys.len()];
    for (place, object) in found.into_iter().zip(assemble::each(view, layout, &records, &allowances).await?) {
        objects[place] = Some(object);
    }
    let has_repeats = places.len() > objects.len();
    Ok(if has_repeats { places.into_iter().map(|place| objects[place].clone()).collect() } else { objects })
}

fn size(object: &Object, scratch: &mut Vec<u8>) -> usize {
    let links = match object {
        Object::Revision(revision) => revision.parents.len(),
        Object::Snapshot(snapshot) => snapshot.branches.len(),
        _ => 0,
    };
    scratch.clear();
    object.encode_for_journal(scratch);
    scratch.len() + links * LINK_BYTES
}

/// Returns a record or a null for each key. In place of an id, each has its allowance of bytes.
fn by_keys(layout: &Layout, keys: &[Row]) -> Statement {
    let shape = layout.table.shape();
    let columns = [shape.key, &[("allowance", Kind::Int8)]].concat();
    let record = layout.record_if(&format!("{} <= given.allowance", layout.size()));
    let (name, matching, given) = (shape.name, sql::matching(layout.table), sql::given(&columns, 0));
    let sql = format!("SELECT ARRAY(SELECT (SELECT {record} FROM {name} WHERE {matching}) FROM {given})");
    sql::bind(Statement::new(sql), keys, &columns)
}

/// For each visit or status, the id of its origin, if that is stored.
async fn origin_ids(view: &mut View<'_>, batch: &[Entry]) -> Result<Vec<Option<i64>>, Failure> {
    let mut urls = Rows::default();
    let places = Vec::from_iter(batch.iter().map(|object| {
        object.origin_url().filter(|_| object.as_origin().is_none()).map(|url| urls.push(Table::Origin, &[url]))
    }));
    let mut ids: Vec<i64> = Vec::new();
    if urls.len() > 0 {
        ids = view.ask(sql::look_up(Table::Origin, &urls.to_vec(), Absent::Zero)).await?.column(0)?;
    }
    Ok(places.into_iter().map(|place| ids.get(place?).copied().filter(|id| *id != 0)).collect())
}

/// The tables of a kind of SWHID, and the expression that gives its hash in each.
pub(super) fn tables_of(kind: SwhidKind) -> impl Iterator<Item = (&'static Layout, &'static str)> {
    let hash = match kind {
        SwhidKind::Content => "sha1_git",
        // The schema has an index on this very expression.
        SwhidKind::Origin => "digest(url, 'sha1')",
        _ => "id",
    };
    kind.object_types().iter().map(move |object_type| (Layout::of(*object_type), hash))
}

/// The hashes of each kind.
pub(super) fn by_kind(swhids: impl IntoIterator<Item = Swhid>) -> BTreeMap<SwhidKind, Vec<Vec<u8>>> {
    let mut hashes = BTreeMap::<_, Vec<_>>::new();
    swhids.into_iter().for_each(|swhid| hashes.entry(swhid.kind).or_default().push(swhid.id.to_vec()));
    hashes
}

pub(super) async fn find(view: &mut View<'_>, swhid: Swhid) -> Result<Vec<Stored>, Failure> {
    let mut objects = Vec::new();
    for (layout, hash) in tables_of(swhid.kind) {
        objects.extend(matching(view, layout, &format!("{hash} = $1[1]"), vec![swhid.id.to_vec()]).await?);
    }
    Ok(objects)
}

/// The objects whose rows meet a condition, in which `$1` is the array of `hashes`.
pub(super) async fn matching(
    view: &mut View<'_>,
    layout: &Layout,
    condition: &str,
    hashes: Vec<Vec<u8>>,
) -> Result<Vec<Stored>, Failure> {
    let (record, name) = (layout.record(), layout.table.shape().name);
    let sql = format!("SELECT ARRAY(SELECT {record} FROM {name} WHERE {condition})");
    let records = view.records(Statement::new(sql).bind(hashes, Type::BYTEA_ARRAY)).await?;
    assemble::each(view, layout, &records, &vec![NO_LIMIT; records.len()]).await
}

pub(super) async fn holds(view: &mut View<'_>, swhids: &[Swhid]) -> Result<Vec<bool>, Failure> {
    let mut stored = HashSet::new();
    for (kind, hashes) in by_kind(swhids.iter().copied()) {
        for (layout, hash) in tables_of(kind) {
            let sql = format!(
                "SELECT ARRAY(SELECT {hash}::bytea FROM {} WHERE {hash} = ANY ($1))",
                layout.table.shape().name
            );
            let found: Vec<Vec<u8>> =
                view.ask(Statement::new(sql).bind(hashes.clone(), Type::BYTEA_ARRAY)).await?.column(0)?;
            stored.extend(found.iter().filter_map(|id| Swhid::new(kind, id)));
        }
    }
    Ok(swhids.iter().map(|swhid| stored.contains(swhid)).collect())
}
