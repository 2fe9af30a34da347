//! The offsets file of `swh journal client`: `#` comments, and lines of topic, partition and offset. Pure.

use replay_common::text::terminal_safe;
use replay_kafka::{Offsets, Partition};

pub(super) fn write(group: &str, offsets: &Offsets) -> String {
    let lines = offsets.iter().map(|(Partition { topic, index }, offset)| format!("{topic}\t{index}\t{offset}\n"));
    format!("# consumer_group: {}\n{}", terminal_safe(group), lines.collect::<String>())
}

pub(super) fn parse(text: &str) -> Result<Offsets, String> {
    let mut offsets = Offsets::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let words: Vec<&str> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        if words.is_empty() {
            continue;
        }
        let (partition, offset) = entry(&words)
            .ok_or_else(|| format!("line {number}: expected a topic, a partition and an offset, neither below 0"))?;
        if offsets.insert(partition.clone(), offset).is_some_and(|earlier| earlier != offset) {
            return Err(format!("line {number}: an earlier line has another offset for {partition}"));
        }
    }
    Ok(offsets)
}

fn entry(words: &[&str]) -> Option<(Partition, i64)> {
    let [topic, index, offset] = words else { return None };
    let (index, offset) = (index.parse().ok()?, offset.parse().ok()?);
    (index >= 0 && offset >= 0).then(|| (Partition { topic: (*topic).to_owned(), index }, offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_file_is_read_and_written_in_order() {
        let offsets =
            parse("\u{feff}# consumer_group: g\r\n\r\n b  10 5000000000 # why\r\nb\t2\t0\r\na 0 7\na 0 7").unwrap();
        assert_eq!(write("g", &offsets), "# consumer_group: g\na\t0\t7\nb\t2\t0\nb\t10\t5000000000\n");
    }

    #[test]
    fn a_bad_line_is_named() {
        for line in ["a 1", "a 1 2 3", "a 1 -1", "a -1 1", "a 1 x", "a 1 9223372036854775808", "a 0 2"] {
            assert!(parse(&format!("a 0 1\n{line}")).unwrap_err().starts_with("line 2: "), "{line}");
        }
    }
}
