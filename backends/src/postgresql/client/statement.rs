//! What is sent to the server, and what comes back.

use bytes::Bytes;
use replay_common::{Error, ErrorKind};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};

pub(super) type Parameter = (Box<dyn ToSql + Send + Sync>, Type);

pub(crate) struct Statement {
    pub(super) sql: String,
    pub(super) input: Input,
    pub(super) keeps_plan: bool,
}

pub(super) enum Input {
    Parameters(Vec<Parameter>),
    Copy(Bytes),
    Script,
}

impl Statement {
    pub(crate) fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), input: Input::Parameters(Vec::new()), keeps_plan: false }
    }

    /// A `COPY ... FROM STDIN`, with its data.
    pub(crate) fn copy(sql: String, data: Vec<u8>) -> Self {
        Self { sql, input: Input::Copy(data.into()), keeps_plan: true }
    }

    /// Any number of statements, without parameters or an answer.
    pub(crate) fn script(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), input: Input::Script, keeps_plan: false }
    }

    /// Prepares it once for each direct connection. For a frequent statement whose plan no table's size affects.
    #[must_use]
    pub(crate) fn keeping_plan(self) -> Self {
        Self { keeps_plan: true, ..self }
    }

    /// Gives the next of `$1`, `$2`, ... its value.
    #[must_use]
    pub(crate) fn bind(mut self, value: impl ToSql + Send + Sync + 'static, sql_type: Type) -> Self {
        if let Input::Parameters(parameters) = &mut self.input {
            parameters.push((Box::new(value), sql_type));
        }
        self
    }
}

/// The one row that a statement returns, if any. Sets of values come as arrays, which cost far less than rows.
#[derive(Default)]
pub(crate) struct Answer(pub(super) Option<Row>);

impl Answer {
    pub(crate) fn has_row(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn column<T: FromSqlOwned>(&self, index: usize) -> Result<T, Error> {
        let row = self.0.as_ref().ok_or_else(|| Error::new(ErrorKind::Suspect, "PostgreSQL returned no row"))?;
        row.try_get(index).map_err(|error| Error::from_source(ErrorKind::Suspect, &error))
    }
}
