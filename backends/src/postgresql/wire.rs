//! PostgreSQL's binary forms. A value is encoded once, as a length and its bytes, and then goes into a `COPY` or an array.

use bytes::{BufMut, Bytes, BytesMut};
use replay_model::{ByteString, DateTime, Int, Swhid};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::tables::{Column, Kind, Table};

const NULL: i32 = -1;
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: i16 = -1;
/// PostgreSQL counts time from the year 2000.
const EPOCH_SECONDS: i64 = 946_684_800;

/// The value of a column. One that its type cannot hold becomes null, which no lookup finds; objects with such a
/// value are refused before they are written.
pub(super) trait Field {
    fn put(&self, out: &mut Vec<u8>);
}

impl Field for [u8] {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_i32(length(self.len()));
        out.extend_from_slice(self);
    }
}

impl Field for str {
    fn put(&self, out: &mut Vec<u8>) {
        (!self.contains('\0')).then_some(self.as_bytes()).put(out);
    }
}

impl<T: Field + ?Sized> Field for &T {
    fn put(&self, out: &mut Vec<u8>) {
        (**self).put(out);
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.put(out),
            None => out.put_i32(NULL),
        }
    }
}

macro_rules! fields {
    ($($type:ty: |$value:ident| $simpler:expr;)*) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                let $value = self;
                $simpler.put(out);
            }
        }
    )*};
}

fields! {
    Bytes: |bytes| bytes[..];
    ByteString: |text| text[..];
    Swhid: |swhid| swhid.to_string()[..];
    bool: |flag| [u8::from(*flag)][..];
    i16: |number| number.to_be_bytes()[..];
    i32: |number| number.to_be_bytes()[..];
    i64: |number| number.to_be_bytes()[..];
    Int: |number| number.to_i64();
    DateTime: |date| instant(date.timestamp(), date.timestamp_subsec_micros());
}

/// A `timestamptz`, from Unix time.
pub(super) fn instant(seconds: i64, microseconds: u32) -> Option<i64> {
    seconds.checked_sub(EPOCH_SECONDS)?.checked_mul(1_000_000)?.checked_add(microseconds.into())
}

/// The reverse of [`instant`].
pub(super) fn unix_time(instant: i64) -> (i64, u32) {
    (instant.div_euclid(1_000_000) + EPOCH_SECONDS, instant.rem_euclid(1_000_000) as u32)
}

/// A `bigint[]`, which is null when empty.
pub(super) struct Ids<'a>(pub(super) &'a [i64]);

impl Field for Ids<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        if self.0.is_empty() {
            return out.put_i32(NULL);
        }
        put_array(out, &Type::INT8, &[self.0.len()], |out| self.0.iter().for_each(|id| id.put(out)));
    }
}

/// A `bytea[n][2]`, which has no dimensions when empty.
pub(super) struct Pairs<'a>(pub(super) &'a [(Bytes, Bytes)]);

impl Field for Pairs<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let dimensions: &[usize] = if self.0.is_empty() { &[] } else { &[self.0.len(), 2] };
        let items = self.0.iter().flat_map(|(key, value)| [key, value]);
        put_array(out, &Type::BYTEA, dimensions, |out| items.for_each(|item| item.put(out)));
    }
}

fn put_array(out: &mut Vec<u8>, element: &Type, dimensions: &[usize], put_items: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_i32(0);
    put_array_header(out, element, dimensions);
    put_items(out);
    let size = length(out.len() - start - 4);
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

/// The server finds the nulls itself, whatever the header's flag says.
fn put_array_header(out: &mut Vec<u8>, element: &Type, dimensions: &[usize]) {
    out.put_i32(length(dimensions.len()));
    out.put_i32(0);
    out.put_u32(element.oid());
    for size in dimensions {
        out.put_i32(length(*size));
        out.put_i32(1);
    }
}

/// The server rejects all that is over 1 GB, so a length that is cut short is never taken.
fn length(size: usize) -> i32 {
    i32::try_from(size).unwrap_or(i32::MAX)
}

/// The values of encoded fields.
pub(super) fn values(mut fields: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let (size, rest) = fields.split_first_chunk()?;
        let size = usize::try_from(i32::from_be_bytes(*size)).ok();
        let (value, rest) = rest.split_at_checked(size.unwrap_or(0))?;
        fields = rest;
        Some(size.map(|_| value))
    })
}

/// The size of each dimension of an array in binary form.
pub(super) fn dimensions(array: &[u8]) -> impl Iterator<Item = usize> {
    let number = |at: usize| array.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |it| u32::from_be_bytes(*it));
    (0..number(0) as usize).map(move |index| number(12 + 8 * index) as usize)
}

/// The elements of an array in binary form.
pub(super) fn elements(array: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    values(array.get(12 + 8 * dimensions(array).count()..).unwrap_or_default())
}

/// A row's fields in binary form, as both `COPY` and arrays take them. Rows sort by table, then by key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Row<'a> {
    pub(super) table: Table,
    /// The first bytes of the key's first value, which decide most comparisons without a look into the buffer.
    pub(super) head: u64,
    /// The start of `fields`.
    pub(super) key: &'a [u8],
    pub(super) fields: &'a [u8],
    /// The value of its serial column; without one, the server picks it.
    pub(super) id: Option<i64>,
}

impl Row<'_> {
    pub(super) fn with_id(self, id: i64) -> Self {
        Self { id: Some(id), ..self }
    }
}

/// The input of a binary `COPY` into this many columns, the row's id being the last.
pub(super) fn copy_data(rows: &[Row], columns: usize) -> Vec<u8> {
    let mut data = CopyData::new(columns, rows.iter().map(|row| row.fields.len() + 14).sum());
    rows.iter().for_each(|row| data.push(row.fields, row.id));
    data.finish()
}

/// The same, row by row.
pub(super) struct CopyData {
    columns: i16,
    bytes: Vec<u8>,
}

impl CopyData {
    pub(super) fn new(columns: usize, row_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(COPY_HEADER.len() + row_bytes + 2);
        bytes.extend_from_slice(COPY_HEADER);
        Self { columns: i16::try_from(columns).unwrap_or(i16::MAX), bytes }
    }

    /// Starts a row, whose fields the caller appends.
    pub(super) fn next_row(&mut self) -> &mut Vec<u8> {
        self.bytes.put_i16(self.columns);
        &mut self.bytes
    }

    pub(super) fn push(&mut self, fields: &[u8], id: Option<i64>) {
        let out = self.next_row();
        out.extend_from_slice(fields);
        id.iter().for_each(|id| id.put(out));
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.bytes.put_i16(COPY_TRAILER);
        self.bytes
    }
}

/// An array parameter for each of the rows' first columns, the row's id being the last of all.
pub(super) fn column_arrays(rows: &[Row], columns: &[Column]) -> Vec<(Encoded, Type)> {
    let start = |(_, kind): &Column| {
        let (element, array) = types(*kind);
        let mut out = Vec::new();
        put_array_header(&mut out, &element, &[rows.len()]);
        (Encoded(out), array)
    };
    let mut arrays: Vec<_> = columns.iter().map(start).collect();
    for row in rows {
        let id = row.id.map(i64::to_be_bytes);
        let values = values(row.fields).chain(id.as_ref().map(|id| Some(&id[..])));
        for (((Encoded(out), _), (_, kind)), value) in arrays.iter_mut().zip(columns).zip(values) {
            match kind {
                Kind::Ids | Kind::Pairs => value.map(|array| literal(array, *kind)).as_deref().put(out),
                _ => value.put(out),
            }
        }
    }
    arrays
}

/// The types of an element and of its array. Arrays cannot nest, so inner ones travel as text.
fn types(kind: Kind) -> (Type, Type) {
    match kind {
        Kind::Bytes => (Type::BYTEA, Type::BYTEA_ARRAY),
        Kind::Text | Kind::Label(_) | Kind::Ids | Kind::Pairs => (Type::TEXT, Type::TEXT_ARRAY),
        Kind::Bool => (Type::BOOL, Type::BOOL_ARRAY),
        Kind::Int2 => (Type::INT2, Type::INT2_ARRAY),
        Kind::Int4 => (Type::INT4, Type::INT4_ARRAY),
        Kind::Int8 => (Type::INT8, Type::INT8_ARRAY),
        Kind::Time => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
    }
}

/// The text form of encoded [`Ids`] or [`Pairs`].
fn literal(array: &[u8], kind: Kind) -> String {
    let mut items = elements(array).flatten();
    let mut text = String::from("{");
    while let Some(item) = items.next() {
        if text.len() > 1 {
            text.push(',');
        }
        if kind == Kind::Pairs {
            let (key, value) = (hex::encode(item), hex::encode(items.next().unwrap_or_default()));
            text.push_str(&format!(r#"{{"\\x{key}","\\x{value}"}}"#));
        } else {
            text.push_str(itoa::Buffer::new().format(item.try_into().map_or(0, i64::from_be_bytes)));
        }
    }
    text + "}"
}

/// A parameter that is in binary form already.
pub(super) struct Encoded(Vec<u8>);

impl ToSql for Encoded {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// The driver logs parameters at debug level.
impl std::fmt::Debug for Encoded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inner_arrays_become_literals() {
        let pairs = [("k".into(), Bytes::new()), ("\"".into(), "\\".into())];
        let cases: [(&dyn Field, _, _); 4] = [
            (&Ids(&[]), Kind::Ids, None),
            (&Ids(&[7, i64::MAX]), Kind::Ids, Some("{7,9223372036854775807}")),
            (&Pairs(&[]), Kind::Pairs, Some("{}")),
            (&Pairs(&pairs), Kind::Pairs, Some(r#"{{"\\x6b","\\x"},{"\\x22","\\x5c"}}"#)),
        ];
        for (field, kind, expected) in cases {
            let mut out = Vec::new();
            field.put(&mut out);
            assert_eq!(values(&out).next().unwrap().map(|array| literal(array, kind)).as_deref(), expected);
        }
    }
}
