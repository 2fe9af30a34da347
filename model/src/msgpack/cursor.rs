//! Reads the values of the dialect from a message that it borrows. All its errors are `Undecodable`.

use std::fmt::Display;

use bytes::Bytes;
use bytestring::ByteString;
use chrono::FixedOffset;
use rmp::Marker;

use super::{EXT_NEGATIVE_INT, EXT_POSITIVE_INT, EXT_TIMESTAMP, Frame, FrameError};
use crate::date::{self, DateText};
use crate::error::Result;
use crate::{DecodeError, Int};

/// How deep a message may nest.
pub const MAX_DEPTH: usize = 1024;
/// The longest message. Places in a message are kept in 32 bits.
const MAX_MESSAGE_BYTES: usize = u32::MAX as usize;

/// A scalar, or the head of a container.
#[derive(Clone, Copy)]
pub(crate) enum Token<'a> {
    Nil,
    Bool(bool),
    Int(i64),
    WideInt {
        negative: bool,
        magnitude: &'a [u8],
    },
    Float(f64),
    Str(&'a str),
    Bin(&'a [u8]),
    DateTime(chrono::DateTime<FixedOffset>),
    /// The text of an old-style datetime without an offset, which is no instant.
    NaiveDateTime(&'a str),
    Array(usize),
    Map(usize),
}

impl Token<'_> {
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Bool(_) => "a bool",
            Self::Int(_) | Self::WideInt { .. } => "an int",
            Self::Float(_) => "a float",
            Self::Str(_) => "a str",
            Self::Bin(_) => "a bin",
            Self::DateTime(_) => "a datetime",
            Self::NaiveDateTime(_) => "a datetime without an offset",
            Self::Array(_) => "an array",
            Self::Map(_) => "a map",
        }
    }

    pub(crate) fn to_int(self) -> Option<Int> {
        match self {
            Self::Int(value) => Some(value.into()),
            Self::WideInt { negative, magnitude } => Some(Int::from_magnitude(negative, magnitude)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub(crate) message: &'a Bytes,
    pub(crate) rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(message: &'a Bytes) -> Result<Self> {
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(DecodeError::Undecodable("the message has 4 GiB or more".into()));
        }
        Ok(Self { message, rest: message })
    }

    /// Fails unless the message is one whole value of the dialect.
    pub(crate) fn check_message(message: &'a Bytes) -> Result<()> {
        let mut cursor = Self::new(message)?;
        let token = cursor.token()?;
        cursor.skip_content(token, 0)?;
        cursor.finish()
    }

    /// A str of the message, sharing its buffer.
    pub(crate) fn share(&self, text: &str) -> ByteString {
        self.message.slice_ref(text.as_bytes()).try_into().unwrap_or_else(|_| text.into())
    }

    pub(crate) fn finish(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.error("more bytes follow the value")) }
    }

    #[cold]
    pub(crate) fn error(&self, problem: impl Display) -> DecodeError {
        DecodeError::Undecodable(format!("at byte {}: {problem}", self.message.len() - self.rest.len()))
    }

    // Inlined, a token stays in registers.
    #[inline(always)]
    pub(crate) fn token(&mut self) -> Result<Token<'a>> {
        let start = *self;
        let truncated = || start.error("the message ends inside this value");
        let frame = Frame::read(&mut self.rest).map_err(|error| match error {
            FrameError::Truncated => truncated(),
            FrameError::ReservedMarker => start.error("0xc1 is no msgpack marker"),
        })?;
        if frame.children() > self.rest.len() {
            return Err(truncated());
        }
        Ok(match frame {
            Frame::Nil => Token::Nil,
            Frame::Bool(value) => Token::Bool(value),
            Frame::Int(value) => Token::Int(value),
            Frame::Float(value) => Token::Float(value),
            Frame::Str(bytes) => Token::Str(str::from_utf8(bytes).map_err(|_| start.error("a str is not UTF-8"))?),
            Frame::Bin(bytes) => Token::Bin(bytes),
            Frame::Uint64(magnitude) | Frame::Ext(EXT_POSITIVE_INT, magnitude) => {
                Token::WideInt { negative: false, magnitude }
            }
            Frame::Ext(EXT_NEGATIVE_INT, magnitude) => Token::WideInt { negative: true, magnitude },
            Frame::Ext(EXT_TIMESTAMP, payload) => {
                let instant = date::from_timestamp_payload(payload);
                Token::DateTime(instant.ok_or_else(|| start.error("no timestamp of the years 1 to 9999"))?.into())
            }
            Frame::Ext(code, _) => return Err(start.error(format_args!("unknown extension type {code}"))),
            Frame::Array(len) => Token::Array(len),
            Frame::Map(len) => match self.take_legacy_datetime(len) {
                None => Token::Map(len),
                Some(text) => {
                    legacy_datetime(text).ok_or_else(|| start.error("an old-style datetime holds no date"))?
                }
            },
        })
    }

    /// Takes `name` if it comes next, in its shortest form.
    #[inline]
    pub(crate) fn take_name(&mut self, name: &str) -> bool {
        let rest = self.rest.strip_prefix(&[Marker::FixStr(name.len() as u8).to_u8()]);
        rest.and_then(|rest| rest.strip_prefix(name.as_bytes())).map(|rest| self.rest = rest).is_some()
    }

    pub(crate) fn key(&mut self) -> Result<Token<'a>> {
        let start = *self;
        match self.token()? {
            token @ (Token::Array(_) | Token::Map(_)) => Err(start.error(format_args!("{} is a key", token.kind()))),
            token => Ok(token),
        }
    }

    /// Checks and passes what `token`, just read inside `depth` containers, holds.
    #[inline]
    pub(crate) fn skip_content(&mut self, token: Token<'_>, depth: usize) -> Result<()> {
        OpenContainer::of(token).map_or(Ok(()), |container| self.skip_container(container, depth))
    }

    fn skip_container(&mut self, mut current: OpenContainer, depth: usize) -> Result<()> {
        let mut outer = Vec::new();
        loop {
            if current.values_left == 0 {
                let Some(parent) = outer.pop() else { return Ok(()) };
                current = parent;
                continue;
            }
            current.values_left -= 1;
            if current.is_map && !self.skip_short_ascii() {
                self.key()?;
            }
            if let Some(inner) = OpenContainer::of(self.token()?) {
                outer.push(std::mem::replace(&mut current, inner));
                if depth + outer.len() >= MAX_DEPTH {
                    return Err(self.error(format_args!("more than {MAX_DEPTH} levels of nesting")));
                }
            }
        }
    }

    /// Passes the usual kind of key, which needs no closer look.
    #[inline]
    fn skip_short_ascii(&mut self) -> bool {
        let Some((&marker @ 0xa0..=0xbf, rest)) = self.rest.split_first() else { return false };
        let parts = rest.split_at_checked(usize::from(marker & 0x1f));
        parts.filter(|(text, _)| text.is_ascii()).map(|(_, rest)| self.rest = rest).is_some()
    }

    /// Until 2020 a datetime was the map `{b"swhtype": "datetime", b"d": text}`. Takes such a map's pairs and gives `d`.
    fn take_legacy_datetime(&mut self, pairs: usize) -> Option<Frame<'a>> {
        let mut rest = self.rest;
        let (mut is_datetime, mut text) = (false, None);
        for pairs_left in (0..pairs).rev() {
            let Frame::Bin(key @ (b"swhtype" | b"d")) = Frame::read(&mut rest).ok()? else { return None };
            let value = Frame::read(&mut rest).ok()?;
            // Looking past a container would read nested ones again at each level.
            if value.children() > 0 && pairs_left > 0 {
                return None;
            }
            match key {
                b"d" => text = Some(value),
                _ => is_datetime = matches!(value, Frame::Str(b"datetime")),
            }
        }
        let text = text.filter(|_| is_datetime)?;
        self.rest = rest;
        Some(text)
    }
}

fn legacy_datetime(text: Frame<'_>) -> Option<Token<'_>> {
    let Frame::Str(text) = text else { return None };
    let text = str::from_utf8(text).ok()?;
    Some(match DateText::parse(text)? {
        DateText::Instant(instant) => Token::DateTime(instant),
        DateText::Naive => Token::NaiveDateTime(text),
    })
}

struct OpenContainer {
    values_left: usize,
    is_map: bool,
}

impl OpenContainer {
    fn of(token: Token<'_>) -> Option<Self> {
        match token {
            Token::Array(values_left) => Some(Self { values_left, is_map: false }),
            Token::Map(values_left) => Some(Self { values_left, is_map: true }),
            _ => None,
        }
    }
}
