//! Cuts msgpack into scalars and container heads, without judging what they hold.

use rmp::Marker;

#[derive(Clone, Copy)]
pub(crate) enum Frame<'a> {
    Nil,
    Bool(bool),
    Int(i64),
    /// Big-endian, and perhaps above `i64::MAX`.
    Uint64(&'a [u8]),
    Float(f64),
    Str(&'a [u8]),
    Bin(&'a [u8]),
    Ext(i8, &'a [u8]),
    Array(usize),
    Map(usize),
}

#[derive(Clone, Copy)]
pub(crate) enum FrameError {
    Truncated,
    ReservedMarker,
}

impl<'a> Frame<'a> {
    /// Takes one frame off the front of `rest`.
    #[inline(always)]
    pub(crate) fn read(rest: &mut &'a [u8]) -> Result<Self, FrameError> {
        let [marker] = array(rest)?;
        Ok(match Marker::from_u8(marker) {
            Marker::Null => Self::Nil,
            Marker::False => Self::Bool(false),
            Marker::True => Self::Bool(true),
            Marker::FixPos(value) => Self::Int(value.into()),
            Marker::FixNeg(value) => Self::Int(value.into()),
            Marker::U8 => Self::Int(u8::from_be_bytes(array(rest)?).into()),
            Marker::U16 => Self::Int(u16::from_be_bytes(array(rest)?).into()),
            Marker::U32 => Self::Int(u32::from_be_bytes(array(rest)?).into()),
            Marker::U64 => Self::Uint64(take(rest, 8)?),
            Marker::I8 => Self::Int(i8::from_be_bytes(array(rest)?).into()),
            Marker::I16 => Self::Int(i16::from_be_bytes(array(rest)?).into()),
            Marker::I32 => Self::Int(i32::from_be_bytes(array(rest)?).into()),
            Marker::I64 => Self::Int(i64::from_be_bytes(array(rest)?)),
            Marker::F32 => Self::Float(f32::from_be_bytes(array(rest)?).into()),
            Marker::F64 => Self::Float(f64::from_be_bytes(array(rest)?)),
            Marker::FixStr(len) => Self::Str(take(rest, len.into())?),
            Marker::Str8 => Self::Str(sized::<1>(rest)?),
            Marker::Str16 => Self::Str(sized::<2>(rest)?),
            Marker::Str32 => Self::Str(sized::<4>(rest)?),
            Marker::Bin8 => Self::Bin(sized::<1>(rest)?),
            Marker::Bin16 => Self::Bin(sized::<2>(rest)?),
            Marker::Bin32 => Self::Bin(sized::<4>(rest)?),
            Marker::FixExt1 => ext(1, rest)?,
            Marker::FixExt2 => ext(2, rest)?,
            Marker::FixExt4 => ext(4, rest)?,
            Marker::FixExt8 => ext(8, rest)?,
            Marker::FixExt16 => ext(16, rest)?,
            Marker::Ext8 => ext(length::<1>(rest)?, rest)?,
            Marker::Ext16 => ext(length::<2>(rest)?, rest)?,
            Marker::Ext32 => ext(length::<4>(rest)?, rest)?,
            Marker::FixArray(len) => Self::Array(len.into()),
            Marker::Array16 => Self::Array(length::<2>(rest)?),
            Marker::Array32 => Self::Array(length::<4>(rest)?),
            Marker::FixMap(len) => Self::Map(len.into()),
            Marker::Map16 => Self::Map(length::<2>(rest)?),
            Marker::Map32 => Self::Map(length::<4>(rest)?),
            Marker::Reserved => return Err(FrameError::ReservedMarker),
        })
    }

    /// How many values follow as the content of this one.
    pub(crate) fn children(self) -> usize {
        match self {
            Self::Array(len) => len,
            Self::Map(len) => len.saturating_mul(2),
            _ => 0,
        }
    }
}

#[inline]
fn take<'a>(rest: &mut &'a [u8], len: usize) -> Result<&'a [u8], FrameError> {
    rest.split_off(..len).ok_or(FrameError::Truncated)
}

fn array<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], FrameError> {
    let (head, tail) = rest.split_first_chunk().ok_or(FrameError::Truncated)?;
    *rest = tail;
    Ok(*head)
}

fn length<const WIDTH: usize>(rest: &mut &[u8]) -> Result<usize, FrameError> {
    Ok(array::<WIDTH>(rest)?.into_iter().fold(0, |len, byte| len << 8 | usize::from(byte)))
}

fn sized<'a, const WIDTH: usize>(rest: &mut &'a [u8]) -> Result<&'a [u8], FrameError> {
    let len = length::<WIDTH>(rest)?;
    take(rest, len)
}

fn ext<'a>(len: usize, rest: &mut &'a [u8]) -> Result<Frame<'a>, FrameError> {
    Ok(Frame::Ext(i8::from_be_bytes(array(rest)?), take(rest, len)?))
}
