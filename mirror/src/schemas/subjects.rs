//! Which subjects a link takes, and what it calls them on the target. Pure.

use crate::Link;

/// A subject of a selected topic follows that topic's name. One that the link's `subjects` match keeps its own.
#[derive(Clone, Copy)]
pub(crate) struct Subjects<'a>(pub &'a Link);

impl Subjects<'_> {
    /// What a subject of the source is called on the target, if it is selected.
    pub(crate) fn on_target(self, subject: &str) -> Option<String> {
        self.topics_on_target(subject).or_else(|| self.kept(subject))
    }

    /// The one selected subject of the source that the target calls `subject`, if there is any.
    pub(super) fn on_source(self, subject: &str) -> Option<String> {
        self.topics_on_source(subject).or_else(|| self.kept(subject))
    }

    fn topics_on_target(self, subject: &str) -> Option<String> {
        let (topic, part) = split(subject)?;
        Some(format!("{}-{part}", self.0.topics.on_target(topic).ok()?))
    }

    fn topics_on_source(self, subject: &str) -> Option<String> {
        let (topic, part) = split(subject)?;
        Some(format!("{}-{part}", self.0.topics.on_source(topic)?))
    }

    /// Keeps the name, unless a topic's subject has it on the source or the target: no name may mean two subjects.
    fn kept(self, subject: &str) -> Option<String> {
        let is_free = self.topics_on_target(subject).is_none() && self.topics_on_source(subject).is_none();
        (is_free && self.0.subjects.matches(subject)).then(|| subject.to_owned())
    }
}

/// Cuts `<topic>-key`, `<topic>-value` or `<topic>-<record name>`. A record name has no dash and no file extension.
fn split(subject: &str) -> Option<(&str, &str)> {
    let in_name = |character: char| character.is_alphanumeric() || matches!(character, '_' | '.');
    let is_file = [".proto", ".json", ".avsc"].iter().any(|ending| subject.ends_with(ending));
    subject.rsplit_once('-').filter(|(_, part)| !is_file && !part.is_empty() && part.chars().all(in_name))
}

#[cfg(test)]
pub(super) mod tests {
    use replay_common::settings::{Node, Setting};

    use super::*;
    use crate::MirrorConfig;

    /// Takes `old-t` and `old-a-b` as `new-t` and `new-a-b`.
    pub(crate) fn link(schemas: &str) -> Link {
        let config = format!(
            "{{clusters: {{a: {{brokers: a}}, b: {{brokers: b}}}}, links: [{{source: a, target: b, \
             topics: [t, a-b], subjects: ['shared.*', 'new-.*'], schemas: {schemas}, \
             topic_name_transform: {{type: rename, rename: {{remove_prefix: old-, add_prefix: new-}}}}}}]}}"
        );
        Setting::new("mirror", Node::parse(&config).unwrap()).read::<MirrorConfig>().unwrap().links.remove(0)
    }

    #[test]
    fn selected_subjects_are_renamed_both_ways() {
        let link = link("proxied");
        for (source, target) in [
            ("old-t-value", "new-t-value"),
            ("old-a-b-key", "new-a-b-key"),
            ("old-t-org.example.Visit", "new-t-org.example.Visit"),
            ("shared/address.proto", "shared/address.proto"),
            ("shared//../versions", "shared//../versions"),
            ("new-u-value", "new-u-value"),
            ("new-t-types.proto", "new-t-types.proto"),
        ] {
            assert_eq!(Subjects(&link).on_target(source).as_deref(), Some(target));
            assert_eq!(Subjects(&link).on_source(target).as_deref(), Some(source));
        }
    }

    #[test]
    fn other_subjects_have_no_name() {
        let link = link("proxied");
        for source in ["old-u-value", "old-t-secret-value", "old-t-", "t-value", "new-t-value", ":.c:old-t-value", ""] {
            assert_eq!(Subjects(&link).on_target(source), None, "{source}");
        }
        for target in ["old-t-value", "secret-value", ".."] {
            assert_eq!(Subjects(&link).on_source(target), None, "{target}");
        }
    }
}
