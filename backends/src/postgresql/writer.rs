//! Looks up and writes rows, while other transactions may be writing the same ones.
//!
//! Rows are looked up first, so that those left are almost surely new and can go by `COPY`, which costs the server the
//! least. If another writer gets in between, the `COPY` fails, and an `INSERT` that skips taken keys does the work.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use replay_common::{Error, ErrorKind};

use super::client::{Answer, Failure, Session, Statement};
use super::incarnation::Incarnation;
use super::rows::Rows;
use super::sql::{self, Absent};
use super::tables::Table;
use super::wire::Row;

/// Fewer rows do not repay the extra round trip of a `COPY`.
const FEWEST_TO_COPY_NEAR: usize = 32;
const FEWEST_TO_COPY_FAR: usize = 2000;
/// A row this large is worth a `COPY` alone: as a parameter it would fill several buffers, which never shrink.
const LARGE_ROW_BYTES: usize = 1 << 20;
/// Bounds the memory, and the time that locks are held, for rows that need not be committed together.
pub(super) const ROWS_AT_ONCE: usize = 50_000;
/// A row that another writer inserted is found by the next lookup, unless it is deleted again.
const MOST_LOOKUPS: usize = 4;

/// Runs the transactions of one call, all in one incarnation of the database.
pub(super) struct RowWriter<'a> {
    session: Session<'a>,
    incarnation: Arc<Incarnation>,
    /// Keys whose ids every further transaction checks, and those ids.
    checked: (Rows, Vec<i64>),
    /// Whether the last transaction may have read commits that a synchronous standby lacks.
    is_ahead_of_standbys: bool,
}

/// Sorted rows of one table, and the rows of another that are part of them.
struct Group<'a> {
    table: Table,
    rows: &'a [Row<'a>],
    parts: &'a [Row<'a>],
}

impl<'a> RowWriter<'a> {
    pub(super) fn new(session: Session<'a>, incarnation: Arc<Incarnation>) -> Self {
        Self { session, incarnation, checked: Default::default(), is_ahead_of_standbys: false }
    }

    pub(super) fn use_settings(&mut self, settings: &'a [(String, String)]) {
        self.session.use_settings(settings);
    }

    /// The incarnation is checked last, when the statements' locks keep a restore from slipping in before the commit.
    pub(super) async fn transaction(&mut self, mut statements: Vec<Statement>) -> Result<Vec<Answer>, Failure> {
        let (keys, ids) = &self.checked;
        let mut checked: Vec<Row> = ids.iter().enumerate().map(|(index, id)| keys.get(index).with_id(*id)).collect();
        checked.sort_unstable();
        let count = statements.len();
        statements.extend(by_table(&checked).map(|(table, rows)| sql::check_ids(table, rows)));
        statements.push(self.incarnation.proof());
        let mut answers = self.session.transaction(statements).await?;
        self.is_ahead_of_standbys = answers.pop().unwrap_or_default().column(1)?;
        answers.truncate(count);
        Ok(answers)
    }

    pub(super) async fn ask(&mut self, statement: Statement) -> Result<Answer, Failure> {
        Ok(self.transaction(vec![statement]).await?.pop().unwrap_or_default())
    }

    /// Waits until the synchronous standbys have the rows that were found. A commit shows on the primary even if its
    /// wait for a standby was cut short, so such a row may be on the primary alone.
    pub(super) async fn await_standbys(&mut self) -> Result<(), Failure> {
        if self.is_ahead_of_standbys {
            self.ask(sql::await_standbys()).await?;
        }
        Ok(())
    }

    /// A number for each row, as [`sql::look_up`] gives it.
    pub(super) async fn look_up(&mut self, rows: &[Row<'_>], absent: Absent) -> Result<Vec<i64>, Failure> {
        Ok(self.look_up_and_ask(rows, absent, None).await?.0)
    }

    /// Also answers `question`, in the same round trip.
    pub(super) async fn look_up_and_ask(
        &mut self,
        rows: &[Row<'_>],
        absent: Absent,
        question: Option<Statement>,
    ) -> Result<(Vec<i64>, Option<Answer>), Failure> {
        if rows.is_empty() {
            return Ok((Vec::new(), None));
        }
        // Neighbouring keys are on one page of the index.
        let order = sorted_indexes(rows);
        let sorted: Vec<Row> = order.iter().map(|index| rows[*index]).collect();
        let lookups = by_table(&sorted).map(|(table, rows)| sql::look_up(table, rows, absent));
        let has_question = question.is_some();
        let statements = lookups.chain(question).collect();
        let mut answers = self.transaction(statements).await?;
        let last_answer = answers.pop_if(|_| has_question);
        let mut found = Vec::with_capacity(rows.len());
        for answer in answers {
            found.extend(answer.column::<Vec<i64>>(0)?);
        }
        if found.len() != rows.len() {
            return Err(self.error(ErrorKind::Suspect, "a lookup did not answer for every row"));
        }
        let mut numbers = vec![0; rows.len()];
        order.into_iter().zip(found).for_each(|(index, number)| numbers[index] = number);
        Ok((numbers, last_answer))
    }

    /// The id of each row, which is written and committed first if need be. Further transactions rely on them.
    pub(super) async fn ids(&mut self, rows: &Rows) -> Result<Vec<i64>, Failure> {
        let mut ids = vec![0; rows.len()];
        let mut wanted: Vec<usize> = (0..rows.len()).collect();
        while !wanted.is_empty() {
            let some = wanted.split_off(wanted.len().saturating_sub(ROWS_AT_ONCE));
            let (reservation, tickets) = self.incarnation.ids.reserve(some.iter().map(|at| rows.get(*at)));
            let reserved = self.find_or_insert(&reservation.rows).await?;
            reservation.fulfil(reserved);
            for (index, ticket) in some.into_iter().zip(tickets) {
                match ticket.id().await {
                    Some(id) => ids[index] = id,
                    None => wanted.push(index),
                }
            }
        }
        self.check_from_now_on(rows, &ids);
        Ok(ids)
    }

    /// Picks the ids that later transactions check. In a table with too many, only the newest: it is the likeliest to
    /// be gone after a VM snapshot is restored with its memory, which leaves the incarnation unchanged.
    fn check_from_now_on(&mut self, rows: &Rows, ids: &[i64]) {
        let (mut chosen, mut newest) = (Vec::new(), BTreeMap::new());
        for (index, id) in ids.iter().enumerate() {
            match rows.table(index) {
                table if table.has_each_id_checked() => chosen.push(index),
                table => {
                    let newest = newest.entry(table).or_insert(index);
                    if *id > ids[*newest] {
                        *newest = index;
                    }
                }
            }
        }
        let (keys, checked_ids) = &mut self.checked;
        for index in chosen.into_iter().chain(newest.into_values()) {
            if keys.push_key_of(rows.get(index)) == checked_ids.len() {
                checked_ids.push(ids[index]);
            }
        }
    }

    async fn find_or_insert(&mut self, rows: &[Row<'_>]) -> Result<Vec<i64>, Failure> {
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
    pub(super) async fn store(&mut self, rows: &Rows) -> Result<(), Failure> {
        self.insert(rows.to_vec()).await.map(drop)
    }

    /// Like [`Self::store`], for rows that come with ids. Returns the ids that went unused, as their key was taken.
    pub(super) async fn insert(&mut self, mut rows: Vec<Row<'_>>) -> Result<HashSet<(Table, i64)>, Failure> {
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
            table.suits_copy() && repays && !self.incarnation.is_contested(*table)
        };
        let by_copy: Vec<bool> = groups.iter().map(suits_copy).collect();
        let answers = match self.write(&groups, &by_copy).await {
            Err(failure) if failure.conflict().is_some() && by_copy.contains(&true) => {
                self.write(&groups, &vec![false; groups.len()]).await?
            }
            outcome => outcome?,
        };
        let mut unused = HashSet::new();
        for (Group { table, rows, .. }, answer) in answers {
            let inserted: Vec<i64> = answer.column(0)?;
            if inserted.len() < rows.len() {
                self.incarnation.note_conflict(*table);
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
            let has_unique_key = self.incarnation.has_unique_key(table);
            if !has_unique_key {
                statements.push((None, sql::advisory_lock(table)));
            }
            statements.push((Some(group), sql::insert(table, has_unique_key, rows, parts)));
        }
        let (askers, statements): (Vec<_>, Vec<_>) = statements.into_iter().unzip();
        let answers = self.transaction(statements).await?;
        Ok(askers.into_iter().zip(answers).filter_map(|(group, answer)| Some((group?, answer))).collect())
    }

    fn error(&self, kind: ErrorKind, message: &str) -> Failure {
        Error::new(kind, message).context(self.session.server()).into()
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
