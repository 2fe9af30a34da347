//! Regular expressions that match whole names. Pure.

use std::fmt;

use regex::Regex;
use replay_common::settings::{ConfigError, FromSetting, Setting};

/// A name matches if any one pattern matches all of it. The default matches nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Patterns(Vec<Regex>);

impl Patterns {
    pub(crate) fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.is_match(name))
    }

    /// The patterns that match none of `names`, as they were written.
    pub(super) fn unmatched(&self, names: &[&str]) -> Vec<&str> {
        self.0.iter().filter(|it| !names.iter().any(|name| it.is_match(name))).filter_map(as_written).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn parse(list: &str) -> Result<Self, String> {
        split(list).into_iter().map(whole_name).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.0.iter().filter_map(as_written).collect::<Vec<_>>().join(", "))
    }
}

fn as_written(pattern: &Regex) -> Option<&str> {
    pattern.as_str().strip_prefix("^(?:")?.strip_suffix(")$")
}

impl FromSetting for Patterns {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let mut patterns = Vec::new();
        for item in setting.read::<Vec<Setting>>()? {
            patterns.extend(Self::parse(&item.clone().read::<String>()?).map_err(|problem| item.error(problem))?.0);
        }
        Ok(Self(patterns))
    }
}

fn whole_name(pattern: &str) -> Result<Regex, String> {
    // Alone first, as `a)|(b` would be valid inside the anchors, and escape them.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|error| {
        let text = error.to_string();
        let why = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("`{pattern}` is not a regular expression: {why}. Correct it; any text is `.*`")
    })
}

/// Cuts at the commas that are no part of a pattern, unlike those of `a{1,3}`, `[,;]` and `\,`.
fn split(list: &str) -> Vec<&str> {
    let (mut depth, mut in_class, mut escaped) = (0_usize, false, false);
    let is_separator = |character| {
        match character {
            _ if std::mem::take(&mut escaped) => {}
            '\\' => escaped = true,
            '[' | ']' => in_class = character == '[',
            _ if in_class => {}
            '{' | '(' => depth += 1,
            '}' | ')' => depth = depth.saturating_sub(1),
            ',' => return depth == 0,
            _ => {}
        }
        false
    };
    list.split(is_separator).map(str::trim).filter(|pattern| !pattern.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_splits_only_between_patterns() {
        assert_eq!(split(r" a{1,3} ,[,({]b,, (c,d),e\,f,"), [r"a{1,3}", "[,({]b", "(c,d)", r"e\,f"]);
    }

    #[test]
    fn patterns_match_whole_names() {
        for (list, name, expected) in [
            ("topic1,topic2", "topic2", true),
            ("topic1", "topic10", false),
            ("a|b", "ab", false),
            ("a|ab", "ab", true),
            ("^abc.*$", "abc7", true),
            ("abc.*", "xabc", false),
            ("", "", false),
        ] {
            assert_eq!(Patterns::parse(list).unwrap().matches(name), expected, "{list} on {name}");
        }
    }

    #[test]
    fn a_bad_pattern_is_quoted_on_one_line() {
        for pattern in ["*", "a)|(b", "(?!x).*", "[a"] {
            let problem = Patterns::parse(&format!("fine,{pattern}")).unwrap_err();
            assert!(problem.starts_with(&format!("`{pattern}` is not")) && !problem.contains('\n'), "{problem}");
        }
    }
}
