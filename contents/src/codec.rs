//! The compressions, a step at a time. Pure.

use std::io::{self, Write};

use liblzma::stream::{Action, Check, Filters, LzmaOptions, Stream};
use replay_storage::objstorage::Compression;

/// As the archive's own programs use.
const LEVEL: u32 = 6;
/// The encoder takes twelve times as much memory.
const LARGEST_LZMA_DICTIONARY: u64 = 1 << 20;
/// Enough for the highest preset of xz.
const LZMA_MEMORY: u64 = 80 << 20;

pub(crate) enum Decoder {
    Deflate(flate2::Decompress),
    Bz2(bzip2::Decompress),
    Lzma(Stream),
}

impl Decoder {
    /// `None` if there is nothing to decode.
    pub(crate) fn new(compression: Compression) -> io::Result<Option<Self>> {
        Ok(Some(match compression {
            Compression::None => return Ok(None),
            Compression::Gzip => Self::Deflate(flate2::Decompress::new_gzip(15)),
            Compression::Zlib => Self::Deflate(flate2::Decompress::new(true)),
            Compression::Bz2 => Self::Bz2(bzip2::Decompress::new(false)),
            Compression::Lzma => Self::Lzma(Stream::new_stream_decoder(LZMA_MEMORY, 0)?),
        }))
    }

    /// Fills the spare capacity of `output` at most. Gives how much of `input` it took, and whether the stream has ended.
    pub(crate) fn step(&mut self, input: &[u8], output: &mut Vec<u8>) -> io::Result<(usize, bool)> {
        let before = self.taken();
        let has_ended = match self {
            Self::Deflate(it) => {
                it.decompress_vec(input, output, flate2::FlushDecompress::None)? == flate2::Status::StreamEnd
            }
            Self::Bz2(it) => it.decompress_vec(input, output)? == bzip2::Status::StreamEnd,
            Self::Lzma(it) => it.process_vec(input, output, Action::Run)? == liblzma::stream::Status::StreamEnd,
        };
        Ok(((self.taken() - before) as usize, has_ended))
    }

    fn taken(&self) -> u64 {
        match self {
            Self::Deflate(it) => it.total_in(),
            Self::Bz2(it) => it.total_in(),
            Self::Lzma(it) => it.total_in(),
        }
    }
}

pub(crate) trait Encoder: Write + Send {
    /// What it has made since the last call.
    fn take(&mut self) -> Vec<u8>;

    /// The rest.
    fn end(self: Box<Self>) -> io::Result<Vec<u8>>;
}

macro_rules! encoders {
    ($($encoder:ty),*) => {
        $(impl Encoder for $encoder {
            fn take(&mut self) -> Vec<u8> {
                std::mem::take(self.get_mut())
            }

            fn end(self: Box<Self>) -> io::Result<Vec<u8>> {
                self.finish()
            }
        })*
    };
}

encoders!(
    flate2::write::GzEncoder<Vec<u8>>,
    flate2::write::ZlibEncoder<Vec<u8>>,
    bzip2::write::BzEncoder<Vec<u8>>,
    liblzma::write::XzEncoder<Vec<u8>>
);

/// `None` if there is nothing to encode. A short file gets a small encoder, as setting one up can cost more than using it.
pub(crate) fn encoder(compression: Compression, length: u64) -> io::Result<Option<Box<dyn Encoder>>> {
    Ok(Some(match compression {
        Compression::None => return Ok(None),
        Compression::Gzip => Box::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(LEVEL))),
        Compression::Zlib => Box::new(flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(LEVEL))),
        Compression::Bz2 => {
            let blocks = (length / 100_000 + 1).min(9) as u32;
            Box::new(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::new(blocks)))
        }
        Compression::Lzma => {
            let mut options = LzmaOptions::new_preset(LEVEL)?;
            options.dict_size(length.clamp(4096, LARGEST_LZMA_DICTIONARY) as u32);
            let stream = Stream::new_stream_encoder(Filters::new().lzma2(&options), Check::Crc64)?;
            Box::new(liblzma::write::XzEncoder::new_stream(Vec::new(), stream))
        }
    }))
}
