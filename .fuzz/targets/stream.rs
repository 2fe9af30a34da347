//! A stream gives the same items, with no byte skipped, however its reads are cut.
#![no_main]

use replay_model::stream::Reader;

const LARGEST_ITEM: usize = 2000;

/// The items, and the byte at which the stream failed.
fn read(bytes: &[u8], read_size: usize) -> (Vec<(u64, Vec<u8>)>, Option<u64>) {
    let (mut reader, mut items) = (Reader::new(bytes, read_size, LARGEST_ITEM), Vec::new());
    loop {
        match reader.read_some(|offset, _, value| items.push((offset, value.to_vec()))) {
            Ok(true) => {}
            end => return (items, end.err().map(|error| error.offset)),
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The first byte chooses the size of a read.
    let Some((read_size, bytes)) = input.split_first() else { return };
    let (items, failed_at) = read(bytes, usize::from(*read_size));
    let ends = items.iter().skip(1).map(|(offset, _)| *offset).chain([failed_at.unwrap_or(bytes.len() as u64)]);
    for ((_, value), end) in items.iter().zip(ends) {
        assert!(bytes[..end as usize].ends_with(value));
    }
    assert_eq!((items, failed_at), read(bytes, LARGEST_ITEM));
});
