//! How much scratch space a fill needs, and how large its next window is. Pure.

use replay_model::ObjectType;
use replay_storage::fill::Resources;

use super::dictionary::{self, RECORD_BYTES};
use super::keys::STAGED_TYPES;

/// Staged rows, questions, answers and new keys take up to this many bytes for each byte of a window's messages.
pub(super) const SCRATCH_PER_BYTE: u64 = 3;
/// No message asks a dictionary more often than once in so many bytes. An entry with a name of one letter takes 54.
const BYTES_PER_QUESTION: u64 = 50;
/// Each window reads the dictionary once. Past this ratio, a fill would do little else.
const MOST_DICTIONARY_PER_WINDOW: u64 = 25;
const SMALLEST_WINDOW: u64 = 64 << 10;
const FIRST_WINDOW: u64 = 256 << 20;

/// In the whole archive, a directory brings about three entries that no other had. In a smaller journal, more are new.
const ENTRIES_PER_DIRECTORY: u64 = 3;
const FIRST_DIRECTORIES: u64 = 100_000_000;
const ENTRIES_PER_FIRST_DIRECTORY: u64 = 30;

pub(super) fn dictionary_for(messages: &[(ObjectType, u64)]) -> u64 {
    let count = |types: &[ObjectType]| {
        messages.iter().filter(|(of, _)| types.contains(of)).fold(0_u64, |sum, (_, count)| sum.saturating_add(*count))
    };
    let directories = count(&[ObjectType::Directory]);
    let first = directories.min(FIRST_DIRECTORIES);
    let entries =
        (directories - first).saturating_mul(ENTRIES_PER_DIRECTORY).saturating_add(first * ENTRIES_PER_FIRST_DIRECTORY);
    count(STAGED_TYPES).saturating_add(entries).saturating_mul(RECORD_BYTES as u64)
}

/// For the smallest window beside a dictionary of this size.
pub(super) fn least_memory(dictionary: u64) -> u64 {
    dictionary::memory_for(dictionary / MOST_DICTIONARY_PER_WINDOW / BYTES_PER_QUESTION)
}

/// For a dictionary of this size, and the smallest window beside it.
pub(super) fn least_scratch(dictionary: u64) -> u64 {
    dictionary.saturating_add(SCRATCH_PER_BYTE * (dictionary / MOST_DICTIONARY_PER_WINDOW).max(SMALLEST_WINDOW))
}

/// In bytes of messages. A crash loses a window, so by default it is no larger than the dictionary that it must read.
pub(super) fn window(dictionary: u64, scratch: u64, resources: &Resources) -> Option<u64> {
    let fits_scratch = scratch.saturating_sub(dictionary) / SCRATCH_PER_BYTE;
    let fits_memory = dictionary::most_questions(resources.memory).saturating_mul(BYTES_PER_QUESTION);
    let wanted = resources.window.unwrap_or(dictionary.max(FIRST_WINDOW));
    (scratch >= least_scratch(dictionary)).then(|| wanted.min(fits_scratch).min(fits_memory))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1_000_000_000;

    #[test]
    fn a_window_is_bounded_by_the_dictionary_the_scratch_space_the_memory_and_the_setting() {
        for (dictionary, scratch, memory, setting, expected) in [
            (0, 100 * GB, GB, None, Some(FIRST_WINDOW)),
            (10 * GB, 100 * GB, GB, None, Some(10 * GB)),
            (70 * GB, 100 * GB, GB, None, Some(10 * GB)),
            (90 * GB, 100 * GB, GB, None, None),
            (1000 * GB, 9000 * GB, 192_000_000, None, Some(51_200_000_000)),
            (10 * GB, 100 * GB, GB, Some(5), Some(5)),
            (0, 1000, GB, Some(5), None),
        ] {
            let resources = Resources {
                scratch: None,
                scratch_size: None,
                memory: memory as usize,
                window: setting,
                index_jobs: 1,
            };
            assert_eq!(window(dictionary, scratch, &resources), expected, "{dictionary} in {scratch}");
        }
    }

    #[test]
    fn the_whole_archive_needs_a_few_terabytes() {
        let archive =
            [(ObjectType::Content, 27 * GB), (ObjectType::Directory, 21 * GB), (ObjectType::Revision, 6 * GB)];
        assert_eq!(least_scratch(dictionary_for(&archive)) / GB, 3217);
        assert_eq!(least_memory(dictionary_for(&archive)) / 1_000_000, 430);
        assert_eq!(
            dictionary_for(&[(ObjectType::Directory, 1), (ObjectType::Origin, 9), (ObjectType::Directory, 1)]),
            1488
        );
        assert_eq!(least_scratch(dictionary_for(&[(ObjectType::Directory, u64::MAX)])), u64::MAX);
    }
}
