//! Takes a file from one compression to another, and checks it on the way. Its memory does not grow with the file.
//!
//! The last bytes are held back until the whole file is known to be right, so that no writer can take a wrong one for whole.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use replay_common::{Error, ErrorKind};
use replay_storage::objstorage::{Chunks, Compression, FileId};

use crate::codec::{self, Decoder, Encoder};
use crate::digests::{Digests, Flaw};

/// The most that is decompressed at once.
const STEP: u64 = 256 << 10;
/// No compression adds more than this, and an eighth. More is padding, which could go on for ever.
const LARGEST_OVERHEAD: u64 = 128 << 10;

#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// Of the object storage that is read.
    Server(Error),
    Flaw(Flaw),
}

impl From<Flaw> for Fault {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Refused if error.may_blame_an_object() => Self::Flaw(Flaw::Refused(error.to_string())),
            ErrorKind::Refused => Self::Flaw(Flaw::Archived(error.to_string())),
            _ => Self::Server(error),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Server(error) => error,
            Fault::Flaw(flaw) => Self::new(ErrorKind::Refused, flaw.to_string()),
        }
    }
}

pub(crate) struct Conversion {
    input: Chunks,
    /// How long the input may be silent.
    deadline: Duration,
    /// Received, and not yet decoded.
    pending: Bytes,
    received: u64,
    compressions: (Compression, Compression),
    decoder: Option<Decoder>,
    /// The decoder has filled its output, and so may have more without more input.
    is_draining: bool,
    has_stream_ended: bool,
    encoder: Option<Box<dyn Encoder>>,
    digests: Digests,
    held_back: Bytes,
    is_checked: bool,
}

impl Conversion {
    /// With equal compressions the bytes go as they are.
    pub(crate) fn new(
        input: Chunks,
        (from, to): (Compression, Compression),
        id: &FileId,
        length: Option<u64>,
        deadline: Duration,
    ) -> Result<Self, Fault> {
        Ok(Self {
            input,
            deadline,
            pending: Bytes::new(),
            received: 0,
            compressions: (from, to),
            decoder: Decoder::new(from).map_err(out_of_order)?,
            is_draining: false,
            has_stream_ended: false,
            encoder: codec::encoder(if from == to { Compression::None } else { to }, length.unwrap_or(u64::MAX))
                .map_err(out_of_order)?,
            digests: Digests::new(id, length),
            held_back: Bytes::new(),
            is_checked: false,
        })
    }

    /// Of the file so far, uncompressed.
    pub(crate) fn length(&self) -> u64 {
        self.digests.length
    }

    /// `None` once all is given.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        while !self.is_checked {
            let made = if !self.pending.is_empty() || self.is_draining || self.receive().await? {
                self.step()?
            } else {
                self.end()?
            };
            if !made.is_empty()
                && let earlier = std::mem::replace(&mut self.held_back, made)
                && !earlier.is_empty()
            {
                return Ok(Some(earlier));
            }
            if self.is_draining {
                tokio::task::yield_now().await;
            }
        }
        Ok(Some(std::mem::take(&mut self.held_back)).filter(|last| !last.is_empty()))
    }

    pub(crate) async fn whole(mut self) -> Result<Bytes, Fault> {
        let mut chunks = Vec::new();
        while let Some(chunk) = self.next().await? {
            chunks.push(chunk);
        }
        Ok(chunks.concat().into())
    }

    /// Whether more came.
    async fn receive(&mut self) -> Result<bool, Fault> {
        let silent = |_| Error::new(ErrorKind::Suspect, format!("the file stopped coming for {:?}", self.deadline));
        let Some(chunk) = tokio::time::timeout(self.deadline, self.input.try_next()).await.map_err(silent)?? else {
            return Ok(false);
        };
        self.received += chunk.len() as u64;
        self.pending = chunk;
        Ok(true)
    }

    fn corrupt(&self, why: &dyn std::fmt::Display) -> Flaw {
        Flaw::Corrupt(format!("it is no whole {} stream: {why}", self.compressions.0.name()))
    }

    fn step(&mut self) -> Result<Bytes, Fault> {
        let (taken, plain) = match &mut self.decoder {
            None => {
                let plain = self.pending.split_to(self.pending.len().min(STEP as usize));
                (plain.clone(), plain)
            }
            Some(_) if self.has_stream_ended && self.pending.is_empty() => return Ok(Bytes::new()),
            Some(_) if self.has_stream_ended => return Err(self.corrupt(&"other bytes follow it").into()),
            Some(decoder) => {
                // One byte more than is left shows a file that is too long.
                let mut plain = Vec::with_capacity(self.digests.left().saturating_add(1).min(STEP) as usize);
                let (taken, has_ended) =
                    decoder.step(&self.pending, &mut plain).map_err(|error| self.corrupt(&error))?;
                if taken == 0 && plain.is_empty() && !has_ended && !self.pending.is_empty() {
                    return Err(self.corrupt(&"it cannot be read further").into());
                }
                (self.has_stream_ended, self.is_draining) = (has_ended, !has_ended && plain.len() == plain.capacity());
                (self.pending.split_to(taken), plain.into())
            }
        };
        self.digests.update(&plain)?;
        let longest = self.digests.length.saturating_add(self.digests.left());
        if self.received - self.pending.len() as u64 > longest.saturating_add(longest / 8 + LARGEST_OVERHEAD) {
            return Err(self.corrupt(&"it is far longer than its file").into());
        }
        Ok(match &mut self.encoder {
            Some(encoder) => encoder.write_all(&plain).map(|()| encoder.take()).map_err(out_of_order)?.into(),
            None if self.compressions.0 == self.compressions.1 => taken,
            None => plain,
        })
    }

    fn end(&mut self) -> Result<Bytes, Fault> {
        if self.decoder.is_some() && !self.has_stream_ended {
            return Err(self.corrupt(&"it is cut off").into());
        }
        self.digests.check()?;
        self.is_checked = true;
        Ok(self.encoder.take().map(Encoder::end).transpose().map_err(out_of_order)?.unwrap_or_default().into())
    }
}

/// A codec fails by itself only for lack of memory.
fn out_of_order(error: io::Error) -> Fault {
    Fault::Server(Error::from_source(ErrorKind::Suspect, &error))
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use replay_storage::objstorage::Hash;
    use sha1::{Digest, Sha1};

    use super::*;

    fn id_of(plain: &[u8]) -> FileId {
        let git = Sha1::new_with_prefix(format!("blob {}\0", plain.len())).chain_update(plain).finalize();
        FileId::new([(Hash::Sha1, &Sha1::digest(plain)[..]), (Hash::Sha1Git, &git[..])]).unwrap()
    }

    /// What it gave, and how it ended.
    fn convert(
        input: &[u8],
        cut: usize,
        compressions: (Compression, Compression),
        plain: &[u8],
    ) -> (Vec<u8>, Option<Flaw>) {
        let chunks = Vec::from_iter(input.chunks(cut).map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
        let (length, deadline) = (Some(plain.len() as u64), Duration::from_secs(9));
        let mut conversion =
            Conversion::new(stream::iter(chunks).boxed(), compressions, &id_of(plain), length, deadline).unwrap();
        let mut given = Vec::new();
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            loop {
                match conversion.next().await {
                    Ok(Some(chunk)) => given.extend(chunk),
                    Ok(None) => return (given, None),
                    Err(Fault::Flaw(flaw)) => return (given, Some(flaw)),
                    Err(Fault::Server(error)) => panic!("{error}"),
                }
            }
        })
    }

    fn compressed(plain: &[u8], to: Compression) -> Vec<u8> {
        convert(plain, 1000, (Compression::None, to), plain).0
    }

    fn compression() -> impl Strategy<Value = Compression> {
        prop::sample::select(&Compression::ALL[..])
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_right_file_passes_however_it_is_cut(
            plain in prop::collection::vec(0_u8..4, 0..3000), from in compression(), to in compression(), cut in 1_usize..900,
        ) {
            let input = compressed(&plain, from);
            let (output, flaw) = convert(&input, cut, (from, to), &plain);
            prop_assert_eq!(flaw, None);
            prop_assert!(from != to || output == input);
            prop_assert_eq!(convert(&output, 700, (to, Compression::None), &plain), (plain, None));
        }

        #[test]
        fn damage_gives_the_right_file_or_less_than_a_file(
            plain in prop::collection::vec(any::<u8>(), 1..2000), from in compression(), cut in 1_usize..900,
            at in any::<prop::sample::Index>(), kind in 0..3,
        ) {
            let mut input = compressed(&plain, from);
            let at = at.index(input.len());
            match kind {
                0 => input[at] ^= 0x10,
                1 => input.truncate(at),
                _ => input.push(0),
            }
            let (output, flaw) = convert(&input, cut, (from, Compression::None), &plain);
            // A flipped bit may lie in a header's unused field.
            let is_sound = if flaw.is_some() { output.len() < plain.len() } else { kind == 0 && output == plain };
            prop_assert!(is_sound);
        }
    }

    #[test]
    fn decompression_stops_at_the_stated_length() {
        let zeros = vec![0; 3 << 20];
        for from in Compression::ALL {
            let bomb = compressed(&zeros, from);
            let (output, flaw) = convert(&bomb, 1 << 20, (from, Compression::None), &zeros[..10]);
            assert_eq!((output, flaw), (vec![], Some(Flaw::Length { stated: 10, found: None })));
            assert_eq!(convert(&bomb, 1 << 20, (from, Compression::None), &zeros), (zeros.clone(), None));
        }
    }

    #[test]
    fn endless_padding_is_given_up() {
        let empty_blocks = [&b"\x78\x9c"[..], &b"\x00\x00\x00\xff\xff".repeat(100_000)].concat();
        let (_, flaw) = convert(&empty_blocks, 4096, (Compression::Zlib, Compression::Zlib), b"a");
        assert!(flaw.unwrap().to_string().contains("far longer"));
    }
}
