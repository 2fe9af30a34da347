//! Which topics and groups a link takes, and what it calls them on the target. Pure.

use std::fmt;

use crate::patterns::Patterns;

/// Starts the names of our own groups.
pub(super) const OWN_GROUPS: &str = "replay-mirror.";
/// Starts the names of Kafka's own topics, and ours.
const INTERNAL: &str = "__";
const LONGEST_TOPIC: usize = 249;

/// Every type of transform is one of these. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Transform {
    pub remove_prefix: String,
    pub remove_suffix: String,
    pub add_prefix: String,
    pub add_suffix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Topic,
    Group,
}

/// The rules of one link for its topics, or for its groups.
#[derive(Clone, Debug)]
pub(crate) struct Naming {
    pub(super) kind: Kind,
    pub(super) transform: Transform,
    /// Like `exclude`, matched against what the transform's removals leave.
    pub(super) include: Patterns,
    pub(super) exclude: Patterns,
}

/// Why a name is not copied. Only `Illegal` is a mistake.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Skip {
    #[error("internal")]
    Internal,
    #[error("lacks the prefix or suffix to remove")]
    LacksAffix,
    #[error("not selected")]
    NotSelected,
    #[error("excluded")]
    Excluded,
    #[error("its new name `{name}` is illegal: {why}")]
    Illegal { name: String, why: &'static str },
}

impl Naming {
    /// What a name of the source becomes.
    pub(crate) fn on_target(&self, name: &str) -> Result<String, Skip> {
        let Transform { remove_prefix, remove_suffix, add_prefix, add_suffix } = &self.transform;
        if self.is_internal(name) {
            return Err(Skip::Internal);
        }
        let core = between(name, remove_prefix, remove_suffix).ok_or(Skip::LacksAffix)?;
        if !self.include.matches(core) {
            return Err(Skip::NotSelected);
        }
        if self.exclude.matches(core) {
            return Err(Skip::Excluded);
        }
        let name = format!("{add_prefix}{core}{add_suffix}");
        match self.flaw(&name) {
            Some(why) => Err(Skip::Illegal { name, why }),
            None => Ok(name),
        }
    }

    /// The one selected name of the source that becomes `name`, if there is any.
    pub(crate) fn on_source(&self, name: &str) -> Option<String> {
        let Transform { remove_prefix, remove_suffix, add_prefix, add_suffix } = &self.transform;
        let original = format!("{remove_prefix}{}{remove_suffix}", between(name, add_prefix, add_suffix)?);
        (self.flaw(&original).is_none() && self.on_target(&original).is_ok()).then_some(original)
    }

    /// The selecting patterns that match none of the source's `names`.
    pub(crate) fn unmatched<'a>(&self, names: impl Iterator<Item = &'a String>) -> Vec<&str> {
        let Transform { remove_prefix, remove_suffix, .. } = &self.transform;
        let cores = names.filter(|it| !self.is_internal(it)).filter_map(|it| between(it, remove_prefix, remove_suffix));
        self.include.unmatched(&cores.collect::<Vec<_>>())
    }

    fn is_internal(&self, name: &str) -> bool {
        name.starts_with(INTERNAL) || (self.kind == Kind::Group && name.starts_with(OWN_GROUPS))
    }

    fn flaw(&self, name: &str) -> Option<&'static str> {
        match self.kind {
            _ if name.is_empty() => Some("it is empty"),
            _ if self.is_internal(name) => Some("such names are for internal use"),
            Kind::Group => name.contains('\0').then_some("it holds a null character"),
            Kind::Topic if name.len() > LONGEST_TOPIC => Some("Kafka allows 249 characters"),
            Kind::Topic if !is_plain(name) => Some("Kafka allows only A-Z, a-z, 0-9, `.`, `_` and `-`"),
            Kind::Topic => matches!(name, "." | "..").then_some("Kafka allows neither `.` nor `..`"),
        }
    }
}

impl fmt::Display for Naming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { include, exclude, transform: it, .. } = self;
        let Transform { remove_prefix, remove_suffix, add_prefix, add_suffix } = it;
        if include.is_empty() {
            return f.write_str("none");
        }
        write!(f, "{remove_prefix}<name>{remove_suffix} -> {add_prefix}<name>{add_suffix}, for names in {include}")?;
        if exclude.is_empty() { Ok(()) } else { write!(f, " but not in {exclude}") }
    }
}

/// Whether all its characters may stand in a topic's name.
pub(super) fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// `None` also if the two would overlap.
fn between<'a>(name: &'a str, prefix: &str, suffix: &str) -> Option<&'a str> {
    name.strip_prefix(prefix)?.strip_suffix(suffix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::link;

    /// The new name or the reason, once the way back is checked.
    fn outcome(naming: &Naming, name: &str) -> String {
        let renamed = naming.on_target(name);
        if let Ok(renamed) = &renamed {
            assert_eq!(naming.on_source(renamed).as_deref(), Some(name));
        }
        renamed.unwrap_or_else(|skip| skip.to_string())
    }

    #[test]
    fn topics_are_stripped_then_selected_then_wrapped() {
        let migration = "{type: rename, rename: {remove_prefix: app1-, add_prefix: dr-}}";
        let strip = "{type: rename, rename: {remove_prefix: ab, remove_suffix: bc}}";
        let long = "t".repeat(246);
        for (transform, topics, name, expected) in [
            ("null", "t", "t", "t.old"),
            ("{type: use_alias}", ".*", "a.old.b", "a.old.b.old"),
            ("{type: none}", ".*", "t", "t"),
            ("{type: alias_prefix}", ".*", "t", "old.t"),
            ("{type: alias_prefix, separator: _}", ".*", "t", "old_t"),
            (migration, "abc.*", "app1-abc7", "dr-abc7"),
            (migration, "abc.*", "abc7", "lacks the prefix or suffix to remove"),
            (migration, "abc.*", "app1-x", "not selected"),
            (migration, ".*", "app1-secret", "excluded"),
            (strip, ".*", "ab.x.bc", ".x."),
            (strip, ".*", "abc", "lacks the prefix or suffix to remove"),
            (strip, ".*", "abbc", "its new name `` is illegal: it is empty"),
            (strip, ".*", "ab..bc", "its new name `..` is illegal: Kafka allows neither"),
            (strip, ".*", "ab__xbc", "its new name `__x` is illegal: such names"),
            ("{type: rename, rename: {add_suffix: /x}}", ".*", "t", "its new name `t/x` is illegal: Kafka allows only"),
            ("null", ".*", &long, &format!("its new name `{long}.old` is illegal: Kafka allows 249")),
            ("null", ".*", "__consumer_offsets", "internal"),
            ("null", "", "t", "not selected"),
        ] {
            let link = link(&format!("topics: '{topics}', exclude: secret, topic_name_transform: {transform}"));
            let found = outcome(&link.unwrap().topics, name);
            assert!(found == expected || (found.contains("illegal") && found.starts_with(expected)), "{found}");
        }
    }

    #[test]
    fn only_a_selected_name_has_a_way_back() {
        let topics = link("topics: 'a.*', exclude: ab").unwrap().topics;
        let back = ["a.old", "a", "b.old", "ab.old", "a/../b.old"].map(|name| topics.on_source(name));
        assert_eq!(back, [Some("a".to_owned()), None, None, None, None]);
    }

    #[test]
    fn all_groups_but_ours_are_taken_by_default() {
        let rename = "group_id_transform: {type: rename, rename: {remove_prefix: aaa, add_prefix: bbb}}";
        for (keys, name, expected) in [
            ("", "any group/é", "any group/é"),
            ("", "replay-mirror.a.b", "internal"),
            ("groups: '.*'", "replay-mirror.a.b", "internal"),
            ("groups: []", "g", "not selected"),
            ("exclude: g", "g", "g"),
            (rename, "aaa-group-id", "bbb-group-id"),
            (rename, "group-id", "lacks the prefix or suffix to remove"),
        ] {
            assert_eq!(outcome(&link(keys).unwrap().groups, name), expected);
        }
    }
}
