//! `${NAME}` and `${file:PATH}` in a config's values. What they give is plain text: never YAML, never expanded again.

use replay_common::settings::{ConfigError, Node};

type Lookup<'a> = &'a dyn Fn(&str) -> Result<String, String>;

pub(super) fn tree(node: &mut Node, path: &str, lookup: Lookup) -> Result<(), ConfigError> {
    match node {
        Node::Null | Node::Tagged => Ok(()),
        Node::Scalar(value) => {
            *value = text(value, lookup).map_err(|problem| ConfigError { path: path.to_owned(), problem })?;
            Ok(())
        }
        Node::List(items) => {
            items.iter_mut().enumerate().try_for_each(|(index, item)| tree(item, &format!("{path}[{index}]"), lookup))
        }
        Node::Map(entries) => {
            entries.iter_mut().try_for_each(|(key, item)| tree(item, &format!("{path}.{key}"), lookup))
        }
    }
}

pub(super) fn from_outside(reference: &str) -> Result<String, String> {
    match reference.strip_prefix("file:") {
        Some(path) => match std::fs::read_to_string(path) {
            Ok(content) => Ok(content.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()),
            Err(error) => Err(format!("cannot read {path}: {error}")),
        },
        None => std::env::var(reference).map_err(|_| format!("the variable {reference} is not set to a text; set it")),
    }
}

fn text(mut rest: &str, lookup: Lookup) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (reference, after) = after
            .split_once('}')
            .filter(|(reference, _)| is_name(reference) || reference.starts_with("file:"))
            .ok_or("expected ${NAME} or ${file:PATH}; write $${ for a plain ${")?;
        expanded.extend([before, &lookup(reference)?]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_replaced_once() {
        let lookup = |name: &str| if name == "UNSET" { Err("unset".into()) } else { Ok(format!("<${{{name}}}>")) };
        assert_eq!(text("a${B}c${file:/d}$e$${F}", &lookup).unwrap(), "a<${B}>c<${file:/d}>$e${F}");
        for bad in ["${UNSET}", "${", "${}", "${A:-b}"] {
            assert!(text(bad, &lookup).is_err(), "{bad}");
        }
    }
}
