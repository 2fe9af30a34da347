//! Bounds the memory of the files in flight.

use replay_storage::objstorage::Compression;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A larger file is streamed.
pub(crate) const LARGEST_WHOLE: u64 = 2 << 20;
/// The most that a streamed file holds: the part of an upload, and the buffers on its way.
const LARGEST_HELD: u64 = 20 << 20;
/// A semaphore takes 32 bits, so it counts these.
const UNIT: u64 = 1 << 10;

/// Small files have a half of their own, so that they never wait for a large one to end.
pub(crate) struct Budget {
    whole: Semaphore,
    streamed: Semaphore,
    half: u32,
}

/// What an encoder or a decoder takes, at most.
fn codec_memory(compression: Compression, length: u64) -> u64 {
    match compression {
        Compression::None | Compression::Gzip | Compression::Zlib => 64 << 10,
        Compression::Bz2 | Compression::Lzma => (1 << 20) + 12 * length.min(1 << 20),
    }
}

impl Budget {
    pub(crate) fn new(bytes: usize) -> Self {
        let half = (bytes as u64 / 2 / UNIT).clamp(1, u32::MAX.into()) as u32;
        Self { whole: Semaphore::new(half as usize), streamed: Semaphore::new(half as usize), half }
    }

    pub(crate) async fn room_for(
        &self,
        length: u64,
        compressions: impl Iterator<Item = Compression>,
    ) -> Option<SemaphorePermit<'_>> {
        let codec = compressions.map(|it| codec_memory(it, length)).max().unwrap_or(0);
        // As it came, and once more while it is put together.
        let weight = length.saturating_mul(2).min(LARGEST_HELD) + codec;
        let half = if length <= LARGEST_WHOLE { &self.whole } else { &self.streamed };
        half.acquire_many(((weight / UNIT) as u32).min(self.half)).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn large_files_that_wait_hold_up_no_small_one() {
        let budget = Budget::new(256 << 20);
        let room = |length, compression| budget.room_for(length, [compression].into_iter());
        let large = Vec::from_iter(std::iter::from_fn(|| room(u64::MAX, Compression::Gzip).now_or_never()));
        let mut waiting = Box::pin(room(1 << 30, Compression::Gzip));
        assert!((&mut waiting).now_or_never().is_none());
        let small = Vec::from_iter(std::iter::from_fn(|| room(1 << 20, Compression::Lzma).now_or_never()));
        assert_eq!((large.len(), small.len()), (6, 8));
    }
}
