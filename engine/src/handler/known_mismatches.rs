//! The `-X` file: objects to store although their id is wrong.

use std::collections::HashSet;
use std::path::Path;

use replay_common::Usage;
use replay_model::{Sha1, Swhid};

#[derive(Clone, Default)]
pub struct KnownMismatches(HashSet<(Swhid, Sha1)>);

impl KnownMismatches {
    pub fn load(path: &Path) -> Result<Self, Usage> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
        text.and_then(|text| Self::parse(&text)).map_err(|why| Usage(format!("-X {}: {why}", path.display())))
    }

    pub(super) fn contains(&self, stated: Swhid, computed: Sha1) -> bool {
        self.0.contains(&(stated, computed))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let listed = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(|(line, number)| {
            pair(line).ok_or_else(|| format!("line {number}: expected `swh:1:<kind>:<stated id>,<computed id>`"))
        });
        listed.collect::<Result<_, _>>().map(Self)
    }
}

fn pair(line: &str) -> Option<(Swhid, Sha1)> {
    let field = |text: &str| text.trim().trim_matches('"').to_ascii_lowercase();
    let (swhid, computed) = line.split_once(',')?;
    Some((Swhid::parse(&field(swhid))?, hex::decode(field(computed)).ok()?.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_works_as_people_save_it_and_a_bad_line_is_named() {
        let swhid = format!("swh:1:rev:{}", "1".repeat(40));
        let text = format!("\u{feff}# why\r\n\r\n \"{swhid}\" , {}\r\n", "AB".repeat(20));
        let known = KnownMismatches::parse(&text).unwrap();
        assert!(known.contains(Swhid::parse(&swhid).unwrap(), [0xab; 20]));
        assert!(!known.contains(Swhid::parse(&swhid).unwrap(), [0xac; 20]));
        assert!(KnownMismatches::parse(&format!("{text}{swhid},ab")).err().unwrap().starts_with("line 4: "));
    }
}
