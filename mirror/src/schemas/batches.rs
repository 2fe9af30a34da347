//! Cuts an import into the zips that Apicurio is sent, one after the other. Pure.

use std::collections::BTreeMap;

use super::catalog::Catalog;

/// Apicurio 3 refuses a zip of over 10,000 entries, and a version takes up to three.
pub(super) const MOST_VERSIONS: usize = 1000;
/// Of text, well below the largest request that Apicurio takes.
const MOST_BYTES: usize = 8 << 20;

/// Each of `versions` follows those it refers to. It goes into a later batch than they do, as Apicurio works out a
/// schema's type and canonical hash from the references that it already holds. A subject's versions keep their order.
pub(super) fn batches(wanted: &Catalog, versions: &[(String, u32)]) -> anyhow::Result<Vec<Catalog>> {
    let (mut depths, mut last_depths) = (BTreeMap::<(&str, u32), usize>::new(), BTreeMap::<&str, usize>::new());
    let mut ordered = Vec::new();
    for (name, number) in versions {
        let Some(version) = wanted.version(name, *number) else { continue };
        let schema = wanted.schema(version.id)?;
        let referred = schema.references.iter().filter_map(|it| depths.get(&(it.subject.as_str(), it.version)));
        let depth = last_depths.entry(name).or_default();
        *depth = referred.fold(*depth, |deepest, other| deepest.max(other + 1));
        depths.insert((name, *number), *depth);
        ordered.push((*depth, name, *number, version, schema));
    }
    ordered.sort_by_key(|(depth, ..)| *depth);

    let (mut batches, mut batch) = (Vec::new(), Catalog::default());
    let (mut count, mut bytes, mut batch_depth) = (0, 0, 0);
    for (depth, name, number, version, schema) in ordered {
        if count > 0 && (depth > batch_depth || count == MOST_VERSIONS || bytes + schema.text.len() > MOST_BYTES) {
            batches.push(std::mem::take(&mut batch));
            (count, bytes) = (0, 0);
        }
        (count, bytes, batch_depth) = (count + 1, bytes + schema.text.len(), depth);
        batch.subjects.entry(name.clone()).or_default().versions.insert(number, version);
        batch.schemas.insert(version.id, schema.clone());
    }
    batches.extend((count > 0).then_some(batch));
    Ok(batches)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schemas::catalog::tests::catalog;
    use crate::schemas::plan::Plan;

    fn cut(lines: &[&str]) -> Vec<Catalog> {
        let wanted = catalog(lines);
        batches(&wanted, &Plan::new(&wanted, &Catalog::default()).unwrap().versions).unwrap()
    }

    #[test]
    fn a_version_comes_after_its_references_and_its_elders() {
        let (first, second, third) = (["m 1 3 C", "n 1 5 E"], ["z 1 4 D m"], ["a 1 1 A z", "a 2 2 B"]);
        assert_eq!(cut(&[&first[..], &second, &third].concat()), [catalog(&first), catalog(&second), catalog(&third)]);
        assert_eq!(cut(&[]), []);
    }

    #[test]
    fn a_batch_is_bounded_in_versions_and_bytes() {
        for (versions, length, expected) in [(MOST_VERSIONS + 1, 1, [MOST_VERSIONS, 1]), (3, MOST_BYTES / 2, [2, 1])] {
            let lines = Vec::from_iter((1..=versions).map(|it| format!("a {it} {it} {}", "x".repeat(length))));
            let cut = cut(&Vec::from_iter(lines.iter().map(String::as_str)));
            assert_eq!(Vec::from_iter(cut.iter().map(Catalog::version_count)), expected);
        }
    }
}
