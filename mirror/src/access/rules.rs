//! What the source's access rules become on the target. Pure.

use std::collections::BTreeSet;

use replay_kafka::{Acl, Operation, Pattern, ResourceKind};

/// The rules that give `renamed` what `name` has. A rule for a prefix or for `*` becomes one for this name alone, as it
/// would else cover whatever the target has beside the copies.
fn renamed<'a>(
    source: &'a BTreeSet<Acl>,
    kind: ResourceKind,
    name: &'a str,
    renamed: &'a str,
) -> impl Iterator<Item = Acl> + 'a {
    let covers = move |acl: &&Acl| match acl.pattern {
        _ if acl.kind != kind => false,
        Pattern::Literal => acl.name == name || acl.name == "*",
        Pattern::Prefixed => name.starts_with(&acl.name),
    };
    source.iter().filter(covers).map(|acl| Acl { name: renamed.to_owned(), pattern: Pattern::Literal, ..acl.clone() })
}

/// The [`renamed`] rules, or none if they differ between two readings of the source.
pub(super) fn unchanged(
    before: &BTreeSet<Acl>,
    after: &BTreeSet<Acl>,
    kind: ResourceKind,
    name: &str,
    new_name: &str,
) -> BTreeSet<Acl> {
    let [before, after] = [before, after].map(|source| BTreeSet::from_iter(renamed(source, kind, name, new_name)));
    if before == after { after } else { BTreeSet::new() }
}

/// The part of a rule that may hold while only the link writes the copy. A rule that denies a change waits too: there
/// is nothing to deny yet, and it might stop the link.
pub(super) fn while_copying(acl: &Acl) -> Vec<Acl> {
    const READING: [Operation; 3] = [Operation::Read, Operation::Describe, Operation::DescribeConfigs];
    match acl.operation {
        _ if acl.kind == ResourceKind::Group => vec![acl.clone()],
        Operation::All => READING.map(|operation| Acl { operation, ..acl.clone() }).into(),
        operation => Vec::from_iter(READING.contains(&operation).then(|| acl.clone())),
    }
}

#[cfg(test)]
mod tests {
    use Operation::*;
    use Pattern::*;
    use ResourceKind::*;

    use super::*;

    fn acl(kind: ResourceKind, name: &str, pattern: Pattern, operation: Operation) -> Acl {
        Acl { allows: true, kind, name: name.into(), pattern, principal: "User:u".into(), host: "*".into(), operation }
    }

    #[test]
    fn a_rule_is_narrowed_to_the_new_name() {
        let source = BTreeSet::from([
            acl(Topic, "app-t", Literal, Read),
            acl(Topic, "app-", Prefixed, Write),
            acl(Topic, "*", Literal, Describe),
            acl(Topic, "app-", Literal, Delete),
            acl(Topic, "app-t2", Prefixed, Alter),
            acl(Group, "app-t", Literal, All),
        ]);
        let expected = [Read, Write, Describe].map(|operation| acl(Topic, "t", Literal, operation));
        assert_eq!(BTreeSet::from_iter(renamed(&source, Topic, "app-t", "t")), expected.into());
    }

    #[test]
    fn a_name_whose_rules_are_changing_gets_none() {
        for kind in [Topic, Group] {
            let without = BTreeSet::from(["a", "b"].map(|name| acl(kind, name, Literal, Read)));
            let with_denial = &without | &[Acl { allows: false, ..acl(kind, "a", Prefixed, All) }].into();
            for (before, after, expected) in [
                (&without, &with_denial, [0, 1]),
                (&with_denial, &without, [0, 1]),
                (&with_denial, &with_denial, [2, 1]),
            ] {
                assert_eq!(["a", "b"].map(|name| unchanged(before, after, kind, name, "copy").len()), expected);
            }
        }
    }

    #[test]
    fn no_right_to_change_a_copy_comes_early() {
        for (kind, operation, expected) in [
            (Topic, Read, &[Read][..]),
            (Topic, Write, &[]),
            (Topic, Delete, &[]),
            (Topic, AlterConfigs, &[]),
            (Topic, All, &[Read, Describe, DescribeConfigs]),
            (Group, All, &[All]),
        ] {
            let found = while_copying(&acl(kind, "t", Literal, operation));
            assert_eq!(Vec::from_iter(found.iter().map(|it| it.operation)), expected);
        }
    }
}
