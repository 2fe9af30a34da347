//! `slicing`: which digits of a file's name make its folders. Pure.

use std::fmt;
use std::path::PathBuf;

use replay_common::settings::{ConfigError, FromSetting, Setting};

/// Of the shortest hash.
const DIGITS: usize = 40;

/// The start of each level, and its end unless that is open.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Slicing(Vec<(usize, Option<usize>)>);

impl Slicing {
    fn parse(text: &str) -> Option<Self> {
        let bound = |text: &str| if text.trim().is_empty() { Some(None) } else { text.trim().parse().ok().map(Some) };
        let level = |pair: &str| {
            let (start, end) = pair.split_once(':')?;
            let (start, end) = (bound(start)?.unwrap_or(0), bound(end)?);
            (start < end.unwrap_or(DIGITS).min(DIGITS)).then_some((start, end))
        };
        text.split('/').filter(|pair| !pair.trim().is_empty()).map(level).collect::<Option<_>>().map(Self)
    }

    /// Below the root.
    pub(super) fn path_of(&self, name: &str) -> PathBuf {
        let folder =
            |(start, end): &(usize, Option<usize>)| name.get(*start..end.unwrap_or(usize::MAX).min(name.len()));
        self.0.iter().filter_map(folder).chain([name]).collect()
    }
}

impl FromSetting for Slicing {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.parse("ranges of digits, such as \"0:2/2:4\"", Self::parse)
    }
}

impl fmt::Display for Slicing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |(start, end): &(usize, Option<usize>)| {
            format!("{start}:{}", end.map(|it| it.to_string()).unwrap_or_default())
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(pair)).join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_may_overlap_and_be_open() {
        let name = "0123456789".repeat(4);
        for (text, folders) in
            [("", ""), ("0:2/2:4", "01/23"), ("/:1//0:5/", "0/01234"), ("38:", "89"), ("38:99", "89")]
        {
            assert_eq!(Slicing::parse(text).unwrap().path_of(&name), PathBuf::from(folders).join(&name), "{text}");
        }
        for text in ["2", "a:b", "2:2", "-2:", "40:", "0:4:2"] {
            assert_eq!(Slicing::parse(text), None, "{text}");
        }
    }
}
