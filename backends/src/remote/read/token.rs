//! Cassandra's token of a key. The server starts a list at any token, but tells neither an object's nor stops at one.

const FACTORS: [u64; 2] = [0x87c3_7b91_1142_53d5, 0x4cf5_ad43_2745_937f];

/// Tokens are signed, and places are not.
pub(super) fn place_of_token(token: i64) -> u64 {
    token.cast_unsigned() ^ (1 << 63)
}

pub(super) fn token_of_place(place: u64) -> i64 {
    (place ^ (1 << 63)).cast_signed()
}

/// The first half of the 128-bit MurmurHash3, except that Cassandra reads the bytes after the last block as signed.
pub(super) fn token(key: &[u8]) -> i64 {
    let scrambled = |word: u64, half: usize| {
        word.wrapping_mul(FACTORS[half]).rotate_left([31, 33][half]).wrapping_mul(FACTORS[1 - half])
    };
    let mut state = [0_u64; 2];
    let (whole_blocks, tail) = key.split_at(key.len() / 16 * 16);
    for (word, half) in whole_blocks.as_chunks::<8>().0.iter().zip([0, 1].into_iter().cycle()) {
        let mixed = (state[half] ^ scrambled(u64::from_le_bytes(*word), half)).rotate_left([27, 31][half]);
        state[half] =
            mixed.wrapping_add(state[1 - half]).wrapping_mul(5).wrapping_add([0x52dc_e729, 0x3849_5ab5][half]);
    }
    for (half, bytes) in tail.chunks(8).enumerate() {
        let signed = bytes.iter().map(|byte| i64::from(byte.cast_signed()).cast_unsigned());
        state[half] ^= scrambled(signed.enumerate().fold(0, |word, (at, byte)| word ^ (byte << (8 * at))), half);
    }
    let [first, second] = state.map(|half| half ^ key.len() as u64);
    let first = first.wrapping_add(second);
    match avalanche(first).wrapping_add(avalanche(second.wrapping_add(first))).cast_signed() {
        i64::MIN => i64::MAX,
        token => token,
    }
}

fn avalanche(word: u64) -> u64 {
    let factors = [0xff51_afd7_ed55_8ccd, 0xc4ce_b9fe_1a85_ec53, 1];
    factors.into_iter().fold(word, |word, factor| (word ^ (word >> 33)).wrapping_mul(factor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_cassandras() {
        let sha256_of_nothing =
            hex::decode("e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855").unwrap();
        assert_eq!(token(&sha256_of_nothing), 7_837_062_461_548_167_726);
        // A key of two columns, whose tail has bytes above 127.
        assert_eq!(token(&[b"\0\x09hg-nodeid\0\0\x14", &[0xff; 20][..], b"\0"].concat()), -7_176_442_428_215_097_991);
    }
}
