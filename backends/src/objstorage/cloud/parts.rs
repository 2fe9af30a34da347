//! Cuts a large file into the parts of an upload.

use bytes::Bytes;
use futures::TryStreamExt;
use replay_common::text::size;
use replay_common::{Error, ErrorKind};
use replay_storage::objstorage::Chunks;

/// One part is filled while another is sent, so an upload holds twice this.
const SMALLEST_PART: usize = 8 << 20;
/// S3 takes 10,000. The others are for a file that compression makes larger.
const MOST_PARTS: u64 = 9_000;
const LARGEST_FILE: u64 = 5 << 40;

fn part_size(length: u64) -> Option<usize> {
    let needed = usize::try_from(length.div_ceil(MOST_PARTS)).ok()?;
    (length <= LARGEST_FILE).then(|| needed.max(SMALLEST_PART))
}

/// All but the last have one size, as some servers demand.
pub(super) struct Parts {
    chunks: Chunks,
    size: usize,
    /// Taken from `chunks`, and in no part yet.
    ahead: Bytes,
    has_ended: bool,
}

impl Parts {
    pub(super) fn new(length: u64, chunks: Chunks) -> Result<Self, Error> {
        let too_large = || Error::new(ErrorKind::Refused, format!("{} is too large for one upload", size(length)));
        Ok(Self { chunks, size: part_size(length).ok_or_else(too_large)?, ahead: Bytes::new(), has_ended: false })
    }

    /// Whether the last part was given, and so the file is known to be right.
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// `None` after the last. An empty file has one empty part.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        if self.has_ended {
            return Ok(None);
        }
        let mut part = Vec::with_capacity(self.size);
        loop {
            part.extend_from_slice(&self.ahead.split_to(self.ahead.len().min(self.size - part.len())));
            if !self.ahead.is_empty() {
                return Ok(Some(part.into()));
            }
            let Some(chunk) = self.chunks.try_next().await? else {
                self.has_ended = true;
                return Ok(Some(part.into()));
            };
            self.ahead = chunk;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};

    use super::*;

    fn in_fours(chunks: Vec<Result<Bytes, Error>>) -> Parts {
        Parts { size: 4, ..Parts::new(0, stream::iter(chunks).boxed()).unwrap() }
    }

    #[test]
    fn parts_grow_only_when_there_would_be_too_many() {
        assert_eq!(part_size(70 << 30), Some(SMALLEST_PART));
        assert_eq!(part_size(900_000_000_000), Some(100_000_000));
        assert_eq!(part_size(u64::MAX), None);
    }

    #[tokio::test]
    async fn parts_have_one_size_whatever_the_chunks() {
        for (chunks, expected) in
            [("", ""), ("abcd,", "abcd"), ("a,,bcdefghi,j", "abcd,efgh,ij"), ("abcd,efgh", "abcd,efgh")]
        {
            let mut parts = in_fours(chunks.split(',').map(|chunk| Ok(chunk.into())).collect());
            let mut found = Vec::new();
            while let Some(part) = parts.next().await.unwrap() {
                found.push(String::from_utf8(part.into()).unwrap());
                assert_eq!(parts.has_ended(), found.join(",") == expected);
            }
            assert_eq!(found.join(","), expected);
        }
    }

    #[tokio::test]
    async fn a_full_last_part_waits_for_the_verdict() {
        let wrong = Error::new(ErrorKind::Refused, "wrong hash");
        assert_eq!(in_fours(vec![Ok("abcd".into()), Err(wrong.clone())]).next().await, Err(wrong));
    }
}
