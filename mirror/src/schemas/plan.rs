//! Compares an export with a registry: what an import has to write, or why it must not. Pure.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::bail;

use super::catalog::{Catalog, Reference, Schema};

/// What a registry cannot hold under two ids.
#[derive(Clone, Copy)]
pub(super) enum Unique {
    Text,
    TextAndReferences,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The versions to add, by subject and number. Each comes after those it refers to.
    pub versions: Vec<(String, u32)>,
    /// The compatibility levels to set, by subject.
    pub rules: BTreeMap<String, String>,
    /// The level to set for the whole registry.
    pub global_rule: Option<String>,
}

impl Unique {
    fn key(self, schema: &Schema) -> (&str, &[Reference]) {
        match self {
            Self::Text => (&schema.text, &[]),
            Self::TextAndReferences => (&schema.text, &schema.references),
        }
    }
}

/// A sentence for each version of `wanted` whose schema has another id in it too. No target of that kind has room for both.
pub(super) fn twins(wanted: &Catalog, unique: Unique) -> Vec<String> {
    let mut first_uses = BTreeMap::new();
    let mut found = Vec::new();
    for (name, number, version) in wanted.versions() {
        let Some(schema) = wanted.schemas.get(&version.id) else { continue };
        let (other, other_number, other_id, twin) =
            *first_uses.entry(unique.key(schema)).or_insert((name, number, version.id, schema));
        if other_id != version.id {
            let references = if twin.refers_as(schema) { "" } else { " and other references" };
            found.push(format!(
                "version {number} of `{name}`: its id is {}, but version {other_number} of `{other}` has the same text \
                 with id {other_id}{references}",
                version.id
            ));
        }
    }
    found
}

/// A sentence for each version of `wanted` that `held` has no room for.
pub(super) fn clashes(wanted: &Catalog, held: &Catalog, unique: Unique) -> Vec<String> {
    let ids: BTreeMap<_, u32> = held.schemas.iter().map(|(id, schema)| (unique.key(schema), *id)).collect();
    let users = |id: u32| {
        let names: BTreeSet<&str> = held.versions().filter(|(_, _, it)| it.id == id).map(|(name, _, _)| name).collect();
        if names.is_empty() { "no subject".to_owned() } else { format!("`{}`", Vec::from_iter(names).join("`, `")) }
    };
    let mut found = Vec::new();
    for (name, number, version) in wanted.versions() {
        let id = version.id;
        let Some(schema) = wanted.schemas.get(&id) else { continue };
        let twin = ids.get(&unique.key(schema)).copied().filter(|other| *other != id);
        let problem = match (held.schemas.get(&id), twin, held.version(name, number)) {
            (Some(other), _, _) if !other.is_like(schema) => {
                format!("its id {id} is another schema's on the target, used by {}", users(id))
            }
            (None, Some(twin), _) => {
                format!("its id is {id}, but the same text has id {twin}, used by {}", users(twin))
            }
            (_, _, Some(other)) if other.id != id => format!("its id is {id}, but {} on the target", other.id),
            (_, _, Some(other)) if other.deleted && !version.deleted => "it is deleted on the target".to_owned(),
            _ => continue,
        };
        found.push(format!("version {number} of `{name}`: {problem}"));
    }
    found
}

/// A sentence for each live version of `wanted` that would be added after a higher one, with no higher one to follow.
pub(super) fn out_of_order(wanted: &Catalog, held: &Catalog) -> Vec<String> {
    let mut found = Vec::new();
    for (name, subject) in &wanted.subjects {
        let Some(theirs) = held.subjects.get(name) else { continue };
        let added = subject.versions.iter().rfind(|(number, it)| !it.deleted && !theirs.versions.contains_key(number));
        if let (Some((number, _)), Some((latest, _))) = (added, theirs.versions.iter().rfind(|(_, it)| !it.deleted))
            && number < latest
        {
            found.push(format!("version {number} of `{name}`: the target already has version {latest}"));
        }
    }
    found
}

impl Plan {
    /// For catalogs without clashes.
    pub(super) fn new(wanted: &Catalog, held: &Catalog) -> anyhow::Result<Self> {
        // The rule of a registry in use governs other people's subjects too, so ours each get it as their own.
        let differing = wanted.compatibility.clone().filter(|level| held.compatibility.as_ref() != Some(level));
        let (global_rule, inherited) = if held.subjects.is_empty() { (differing, None) } else { (None, differing) };
        let mut rules = BTreeMap::new();
        for (name, subject) in &wanted.subjects {
            let Some(level) = subject.compatibility.as_ref().or(inherited.as_ref()) else { continue };
            if held.subjects.get(name).and_then(|it| it.compatibility.as_ref()) != Some(level) {
                rules.insert(name.clone(), level.clone());
            }
        }
        Ok(Self { versions: missing_in_order(wanted, held)?, rules, global_rule })
    }
}

fn missing_in_order(wanted: &Catalog, held: &Catalog) -> anyhow::Result<Vec<(String, u32)>> {
    let mut queues: BTreeMap<&str, VecDeque<(u32, &Schema)>> = BTreeMap::new();
    let mut missing = BTreeSet::new();
    for (name, number, version) in wanted.versions().filter(|(name, number, _)| held.version(name, *number).is_none()) {
        queues.entry(name).or_default().push_back((number, wanted.schema(version.id)?));
        missing.insert((name, number));
    }
    let mut order = Vec::new();
    while let Some(&(first, _)) = missing.first() {
        let before = order.len();
        for (name, queue) in &mut queues {
            while let Some(&(number, schema)) = queue.front()
                && !schema.references.iter().any(|it| missing.contains(&(it.subject.as_str(), it.version)))
            {
                queue.pop_front();
                missing.remove(&(*name, number));
                order.push(((*name).to_owned(), number));
            }
        }
        if order.len() == before {
            bail!("the references of `{first}` lead in a circle");
        }
    }
    Ok(order)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schemas::catalog::tests::catalog;

    #[test]
    fn clashes_name_both_subjects() {
        let wanted = catalog(&[r#"a 1 7 {"x":1,"y":2}"#]);
        for (held, expected) in [
            (r#"a 1 7 {"y":2,"x":1}"#, None),
            (r#"b 3 7 {"x":1,"y":2}"#, None),
            ("a 2 8 B", None),
            ("b 1 7 B", Some("its id 7 is another schema's on the target, used by `b`")),
            (r#"b 1 7 {"x":1,"y":2} c"#, Some("its id 7 is another schema's on the target, used by `b`")),
            (r#"b 1 8 {"x":1,"y":2}"#, Some("its id is 7, but the same text has id 8, used by `b`")),
            ("a 1 8 B", Some("its id is 7, but 8 on the target")),
        ] {
            let expected = Vec::from_iter(expected.map(|problem| format!("version 1 of `a`: {problem}")));
            assert_eq!(clashes(&wanted, &catalog(&[held]), Unique::Text), expected, "{held}");
        }
    }

    #[test]
    fn one_text_with_two_sets_of_references_does_not_fit_everywhere() {
        let wanted = catalog(&["a 1 1 T x", "b 1 2 T y", "c 1 1 T x"]);
        assert!(twins(&wanted, Unique::TextAndReferences).is_empty());
        let expected =
            "version 1 of `b`: its id is 2, but version 1 of `a` has the same text with id 1 and other references";
        assert_eq!(twins(&wanted, Unique::Text), [expected]);
        assert!(clashes(&wanted, &Catalog::default(), Unique::Text).is_empty());
    }

    #[test]
    fn referenced_versions_go_first() {
        let wanted = catalog(&["a 1 1 A z", "a 2 2 B", "m 1 3 C", "z 1 4 D m"]);
        let plan = Plan::new(&wanted, &catalog(&["m 1 3 C"])).unwrap();
        assert_eq!(plan.versions, [("z".to_owned(), 1), ("a".to_owned(), 1), ("a".to_owned(), 2)]);
        assert_eq!(Plan::new(&wanted, &wanted).unwrap(), Plan::default());
        assert!(Plan::new(&catalog(&["a 1 1 A b", "b 1 2 B a"]), &Catalog::default()).is_err());
    }

    #[test]
    fn the_global_rule_of_a_registry_in_use_stays() {
        let wanted = Catalog { compatibility: Some("FULL".into()), ..catalog(&["a 1 1 A"]) };
        for (held, level, global_rule, rule) in [
            (&[][..], "NONE", Some("FULL"), None),
            (&["b 1 2 B"][..], "NONE", None, Some("FULL")),
            (&["b 1 2 B"][..], "FULL", None, None),
        ] {
            let plan = Plan::new(&wanted, &Catalog { compatibility: Some(level.into()), ..catalog(held) }).unwrap();
            assert_eq!((plan.global_rule.as_deref(), plan.rules.get("a").map(String::as_str)), (global_rule, rule));
        }
    }
}
