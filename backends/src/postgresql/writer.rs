//! Finds and writes rows beside other writers.
//!
//! Rows are looked up first, so that those left are almost surely new and can go by `COPY`, which costs the server the
//! least. If another writer gets in between, the `COPY` fails, and an `INSERT` that skips taken keys does the work.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::client::{Answer, Failure, Session};
use super::id_cache::IdCache;
use super::rows::{Row, Rows};
use super::sql::{self, Absent};
use super::tables::Table;
use crate::{Error, ErrorKind, lock};

/// Fewer rows do not repay the extra round trip of a `COPY`.
const FEWEST_TO_COPY_NEAR: usize = 32;
const FEWEST_TO_COPY_FAR: usize = 2000;
/// A row this large does: as a parameter, it would be held whole in several buffers, which never shrink.
const LARGE_ROW_BYTES: usize = 1 << 20;
/// Bounds the memory, and the time that locks are held, for rows that need not be committed together.
pub(super) const ROWS_AT_ONCE: usize = 50_000;
/// How long a table goes without `COPY` after another writer took one of our keys.
const CONTESTED_FOR: Duration = Duration::from_secs(60);
/// A row that another writer inserted is found by the next lookup, unless it is deleted again.
const MOST_LOOKUPS: usize = 4;

/// What the calls of one backend learn for each other.
#[derive(Default)]
pub(super) struct Knowledge {
    ids: IdCache,
    last_conflicts: Mutex<HashMap<Table, Instant>>,
}

impl Knowledge {
    fn is_contested(&self, table: Table) -> bool {
        lock(&self.last_conflicts).get(&table).is_some_and(|when| when.elapsed() < CONTESTED_FOR)
    }
}

pub(super) struct Writer<'a> {
    pub(super) session: Session<'a>,
    pub(super) knowledge: &'a Knowledge,
}

/// Sorted rows of one table, and the rows of another that are part of them.
struct Group<'a> {
    table: Table,
    rows: &'a [Row<'a>],
    parts: &'a [Row<'a>],
}

impl Writer<'_> {
    /// A number for each row, as [`sql::look_up`] gives it.
    pub(super) async fn look_up(&mut self, rows: &[Row<'_>], absent: Absent) -> Result<Vec<i64>, Error> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        // Neighbouring keys are on one page of the index.
        let order = sorted_indexes(rows);
        let sorted: Vec<Row> = order.iter().map(|index| rows[*index]).collect();
        let statements = by_table(&sorted).map(|(table, rows)| sql::look_up(table, rows, absent)).collect();
        let mut found = Vec::with_capacity(rows.len());
        for answer in self.session.transaction(statements).await? {
            found.extend(answer.column::<Vec<i64>>(0)?);
        }
        if found.len() != rows.len() {
            return Err(self.error(ErrorKind::Suspect, "a lookup did not answer for every row"));
        }
        let mut numbers = vec![0; rows.len()];
        order.into_iter().zip(found).for_each(|(index, number)| numbers[index] = number);
        Ok(numbers)
    }

    /// The id of each row, which is written and committed first if need be.
    pub(super) async fn ids(&mut self, rows: &Rows) -> Result<Vec<i64>, Error> {
        let mut ids = vec![0; rows.len()];
        let mut wanted: Vec<usize> = (0..rows.len()).collect();
        while !wanted.is_empty() {
            let some = wanted.split_off(wanted.len().saturating_sub(ROWS_AT_ONCE));
            let (claim, tickets) = self.knowledge.ids.claim(self.session.era(), some.iter().map(|at| rows.get(*at)));
            let claimed = self.find_or_insert(&claim.rows).await?;
            claim.fulfil(claimed);
            for (index, ticket) in some.into_iter().zip(tickets) {
                match ticket.id().await {
                    Some(id) => ids[index] = id,
                    None => wanted.push(index),
                }
            }
        }
        Ok(ids)
    }

    async fn find_or_insert(&mut self, rows: &[Row<'_>]) -> Result<Vec<i64>, Error> {
        let mut ids = vec![0; rows.len()];
        // Sorted once, the rows cost little to sort again.
        let mut wanted = sorted_indexes(rows);
        for _ in 0..MOST_LOOKUPS {
            let asked: Vec<Row> = wanted.iter().map(|index| rows[*index]).collect();
            let mut new = Vec::new();
            for (&index, number) in wanted.iter().zip(self.look_up(&asked, Absent::NewId).await?) {
                ids[index] = number.saturating_abs();
                if number < 0 {
                    new.push(rows[index].with_id(ids[index]));
                }
            }
            let unused = self.insert(new).await?;
            wanted.retain(|index| unused.contains(&(rows[*index].table, ids[*index])));
            if wanted.is_empty() {
                return Ok(ids);
            }
        }
        Err(self.error(ErrorKind::Outage, "rows that another writer has stored keep vanishing"))
    }

    /// Commits the rows whose key is free, all or none.
    pub(super) async fn store(&mut self, rows: &Rows) -> Result<(), Error> {
        self.insert(rows.to_vec()).await.map(drop)
    }

    /// Like [`Self::store`], for rows that come with ids. Returns the ids that went unused, as their key was taken.
    pub(super) async fn insert(&mut self, mut rows: Vec<Row<'_>>) -> Result<HashSet<(Table, i64)>, Error> {
        if rows.is_empty() {
            return Ok(HashSet::new());
        }
        // Writers that take their locks in one order cannot deadlock.
        rows.sort_unstable();
        let groups = groups(&rows);
        let fewest = if self.session.is_near() { FEWEST_TO_COPY_NEAR } else { FEWEST_TO_COPY_FAR };
        let suits_copy = |Group { table, rows, parts }: &Group| {
            let size = rows.len() + parts.len();
            let repays = size >= fewest || rows.iter().any(|row| row.fields.len() >= LARGE_ROW_BYTES);
            table.suits_copy() && repays && !self.knowledge.is_contested(*table)
        };
        let by_copy: Vec<bool> = groups.iter().map(suits_copy).collect();
        let answers = match self.write(&groups, &by_copy).await {
            Err(failure) if failure.is_conflict() && by_copy.contains(&true) => {
                self.write(&groups, &vec![false; groups.len()]).await?
            }
            outcome => outcome?,
        };
        let mut unused = HashSet::new();
        for (Group { table, rows, .. }, answer) in answers {
            let inserted: Vec<i64> = answer.column(0)?;
            if inserted.len() < rows.len() {
                lock(&self.knowledge.last_conflicts).insert(*table, Instant::now());
                let inserted: HashSet<i64> = inserted.into_iter().collect();
                unused.extend(
                    rows.iter().filter_map(|row| row.id).filter(|id| !inserted.contains(id)).map(|id| (*table, id)),
                );
            }
        }
        Ok(unused)
    }

    /// One transaction. Returns the answers of the groups that did not go by `COPY`.
    async fn write<'g>(
        &mut self,
        groups: &'g [Group<'g>],
        by_copy: &[bool],
    ) -> Result<Vec<(&'g Group<'g>, Answer)>, Failure> {
        let mut statements = Vec::new();
        for (group @ &Group { table, rows, parts }, by_copy) in groups.iter().zip(by_copy) {
            if *by_copy {
                statements.extend(by_table(rows).chain(by_table(parts)).map(|(of, rows)| (None, sql::copy(of, rows))));
                continue;
            }
            // Its unique index takes two nulls for different.
            if table == Table::SkippedContent {
                statements.push((None, sql::take_turn(table)));
            }
            statements.push((Some(group), sql::insert(table, rows, parts)));
        }
        let (askers, statements): (Vec<_>, Vec<_>) = statements.into_iter().unzip();
        let answers = self.session.transaction(statements).await?;
        Ok(askers.into_iter().zip(answers).filter_map(|(group, answer)| Some((group?, answer))).collect())
    }

    fn error(&self, kind: ErrorKind, message: &str) -> Error {
        Error::new(kind, message).context(self.session.server())
    }
}

fn sorted_indexes(rows: &[Row]) -> Vec<usize> {
    let mut indexes: Vec<usize> = (0..rows.len()).collect();
    indexes.sort_unstable_by_key(|index| &rows[*index]);
    indexes
}

fn by_table<'a>(sorted: &'a [Row<'a>]) -> impl Iterator<Item = (Table, &'a [Row<'a>])> {
    sorted.chunk_by(|one, next| one.table == next.table).map(|rows| (rows[0].table, rows))
}

fn groups<'a>(sorted: &'a [Row<'a>]) -> Vec<Group<'a>> {
    let mut groups: Vec<Group> = Vec::new();
    for (table, rows) in by_table(sorted) {
        match groups.last_mut() {
            Some(whole) if whole.table.parts().is_some_and(|(parts, _)| parts == table) => whole.parts = rows,
            _ => groups.push(Group { table, rows, parts: &[] }),
        }
    }
    groups
}
