//! Takes records apart into named fields, and fields into Rust types.

use std::fmt::Display;

use bytes::Bytes;
use bytestring::ByteString;

use super::{Cursor, Token};
use crate::error::{Result, quoted};
use crate::{DateTime, DecodeError, Int};

/// What to do about a field that a record does not have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unknown {
    Refuse,
    Ignore,
}

/// A value of a message, with its name for errors.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    parent: &'static str,
    /// Empty for the message itself.
    name: &'static str,
    /// `None` if the field is absent.
    pub(crate) token: Option<Token<'a>>,
    /// Just past the token, where a container's content starts.
    pub(crate) content: Cursor<'a>,
}

impl<'a> Field<'a> {
    pub(crate) fn of_message(message: &'a Bytes) -> Result<Self> {
        Self::at(Cursor::new(message)?, "")
    }

    /// The value that starts at `cursor`.
    pub(crate) fn at(mut cursor: Cursor<'a>, name: &'static str) -> Result<Self> {
        let token = Some(cursor.token()?);
        Ok(Self { parent: "", name, token, content: cursor })
    }

    /// Where the next value starts.
    pub(crate) fn end(&self) -> Result<Cursor<'a>> {
        let mut cursor = self.content;
        cursor.skip_content(self.required()?, 1)?;
        Ok(cursor)
    }

    /// The fields of a record, in the order of `names`.
    #[inline]
    pub(crate) fn record<const N: usize>(&self, names: [&'static str; N], unknown: Unknown) -> Result<[Self; N]> {
        Ok(self.record_with(names, unknown, |_| None)?.0)
    }

    /// Also gives where the record ends. `read` sees each field, and says where it ends if it has read it all.
    #[inline]
    pub(crate) fn record_with<const N: usize>(
        &self,
        names: [&'static str; N],
        unknown: Unknown,
        mut read: impl FnMut(&Self) -> Option<Cursor<'a>>,
    ) -> Result<([Self; N], Cursor<'a>)> {
        let mut cursor = self.content;
        let mut fields = names.map(|name| Self { parent: self.name, name, token: None, content: cursor });
        let mut expected = 0;
        for _ in 0..self.map_len()? {
            // Writers give the fields in the order of `names`.
            let place = match names.get(expected) {
                Some(name) if cursor.take_name(name) => Some(expected),
                _ => self.place_of(cursor.key()?, &names, unknown)?,
            };
            let token = cursor.token()?;
            if let Some(place) = place {
                expected = place + 1;
                (fields[place].token, fields[place].content) = (Some(token), cursor);
                if let Some(end) = read(&fields[place]) {
                    cursor = end;
                    continue;
                }
            }
            cursor.skip_content(token, 1)?;
        }
        if self.name.is_empty() {
            cursor.finish()?;
        }
        Ok((fields, cursor))
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn map_len(&self) -> Result<usize> {
        match self.required()? {
            Token::Map(len) => Ok(len),
            token => Err(self.malformed(mismatch("a map", token))),
        }
    }

    pub(crate) fn array_len(&self) -> Result<usize> {
        match self.required()? {
            Token::Array(len) => Ok(len),
            token => Err(self.malformed(mismatch("an array", token))),
        }
    }

    pub(crate) fn array<T>(&self, convert: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let mut cursor = self.content;
        (0..self.array_len()?)
            .map(|_| {
                let item = Self::at(cursor, self.name)?;
                cursor = item.end()?;
                convert(&item)
            })
            .collect()
    }

    pub(crate) fn required(&self) -> Result<Token<'a>> {
        self.token.ok_or_else(|| self.malformed("this field is missing"))
    }

    /// For a field that must be there, and may be nil.
    pub(crate) fn nullable<T>(&self, convert: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.required()?;
        self.optional(convert)
    }

    /// For a field that may be absent or nil.
    pub(crate) fn optional<T>(&self, convert: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        match self.token {
            None | Some(Token::Nil) => Ok(None),
            Some(_) => convert(self).map(Some),
        }
    }

    /// For a field that may be absent, but not nil.
    pub(crate) fn or<T>(&self, default: T, convert: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        if self.token.is_none() { Ok(default) } else { convert(self) }
    }

    /// Whether it is zero, false or without content.
    pub(crate) fn is_blank(&self) -> bool {
        use Token::{Array, Bin, Bool, Int, Map, Str};
        matches!(self.token, Some(Bool(false) | Int(0) | Str("") | Bin([]) | Array(0) | Map(0)))
    }

    pub(crate) fn slice(&self) -> Result<&'a [u8]> {
        match self.required()? {
            Token::Bin(bytes) => Ok(bytes),
            token => Err(self.broken(mismatch("a bin", token))),
        }
    }

    pub(crate) fn bytes(&self) -> Result<Bytes> {
        Ok(self.content.message.slice_ref(self.slice()?))
    }

    pub(crate) fn str(&self) -> Result<&'a str> {
        match self.required()? {
            Token::Str(text) => Ok(text),
            token => Err(self.broken(mismatch("a str", token))),
        }
    }

    pub(crate) fn text(&self) -> Result<ByteString> {
        Ok(self.content.share(self.str()?))
    }

    pub(crate) fn int(&self) -> Result<Int> {
        let token = self.required()?;
        token.to_int().ok_or_else(|| self.broken(mismatch("an int", token)))
    }

    pub(crate) fn int_from(&self, least: i64) -> Result<Int> {
        let value = self.int()?;
        let is_below = value.to_i64().map_or(value.is_negative(), |small| small < least);
        if is_below { Err(self.broken(format_args!("must be at least {least}"))) } else { Ok(value) }
    }

    pub(crate) fn bool(&self) -> Result<bool> {
        match self.required()? {
            Token::Bool(value) => Ok(value),
            token => Err(self.broken(mismatch("a bool", token))),
        }
    }

    pub(crate) fn datetime(&self) -> Result<DateTime> {
        match self.required()? {
            Token::DateTime(instant) => Ok(instant.to_utc()),
            token => Err(self.broken(mismatch("a datetime", token))),
        }
    }

    #[cold]
    pub(crate) fn broken(&self, problem: impl Display) -> DecodeError {
        DecodeError::BrokenRule(self.describe(problem))
    }

    #[cold]
    pub(crate) fn malformed(&self, problem: impl Display) -> DecodeError {
        DecodeError::Malformed(self.describe(problem))
    }

    fn place_of(&self, key: Token<'_>, names: &[&str], unknown: Unknown) -> Result<Option<usize>> {
        let place = names.iter().position(|&name| matches!(key, Token::Str(key) if key == name));
        match key {
            _ if place.is_some() || unknown == Unknown::Ignore => Ok(place),
            Token::Str(name) => Err(self.malformed(format_args!("unknown field {}", quoted(name)))),
            key => Err(self.malformed(mismatch("a str as a field's name", key))),
        }
    }

    fn describe(&self, problem: impl Display) -> String {
        match (self.parent, self.name) {
            (_, "") => problem.to_string(),
            ("", name) => format!("{name}: {problem}"),
            (parent, name) => format!("{parent}.{name}: {problem}"),
        }
    }
}

fn mismatch(expected: &str, found: Token<'_>) -> String {
    format!("expected {expected}, found {}", found.kind())
}
