//! `-o a.b=VALUE`: one entry of the config, set from the command line.

use replay_common::Usage;
use replay_common::settings::Node;

/// Maps whose keys are librdkafka's, and so hold dots themselves.
const DOTTED_MAPS: [&str; 2] = ["consumer_settings", "producer_config"];
const SECTIONS: [&str; 6] = ["storage", "objstorage", "objstorage_dst", "journal_client", "replayer", "mirror"];

pub(super) fn apply(root: &mut Node, option: &str) -> Result<(), Usage> {
    let (path, value) = option.split_once('=').ok_or_else(|| Usage("-o takes KEY=VALUE, such as a.b=1".into()))?;
    let problem = |why: &str| Usage(format!("-o {path}: {why}"));
    let value = Node::parse(value).map_err(|_| problem("the value is not valid YAML; quote it"))?;
    let mut node = root;
    for key in keys(path) {
        if *node == Node::Null {
            *node = Node::Map(Vec::new());
        }
        node = match node {
            Node::Map(entries) => {
                let index = entries.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
                    entries.push((key.to_owned(), Node::Null));
                    entries.len() - 1
                });
                &mut entries[index].1
            }
            Node::List(items) => key
                .parse()
                .ok()
                .and_then(|index: usize| items.get_mut(index))
                .ok_or_else(|| problem(&format!("`{key}` is no place in that list; the first is 0")))?,
            _ => return Err(problem(&format!("there is no map to hold `{key}`"))),
        };
    }
    *node = value;
    Ok(())
}

/// The keys of each `-o` of a command line that looks like a config entry. Their values may be secrets.
pub(super) fn keys_among(words: &[String]) -> Vec<&str> {
    let values = words.iter().enumerate().filter_map(|(index, word)| match word.strip_prefix("-o")? {
        "" => words.get(index + 1).map(String::as_str),
        attached => Some(attached.trim_start_matches('=')),
    });
    let is_key =
        |key: &&str| !key.contains('/') && key.split('.').next().is_some_and(|first| SECTIONS.contains(&first));
    values.filter_map(|value| Some(value.split_once('=')?.0)).filter(is_key).collect()
}

fn keys(path: &str) -> Vec<&str> {
    const DEEPEST: usize = 64;
    let mut keys = Vec::new();
    let mut rest = path;
    while let Some((key, deeper)) = rest.split_once('.').filter(|_| keys.len() < DEEPEST) {
        keys.push(key);
        rest = deeper;
        let passes_through = (keys == ["journal_client"] && !rest.starts_with("consumer_settings."))
            || matches!(keys[..], ["mirror", "clusters", _]);
        if passes_through || DOTTED_MAPS.contains(&key) {
            break;
        }
    }
    keys.push(rest);
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_entry_is_told_from_a_file_name() {
        let line = "dump -o storage.db=/a -oreplayer=b -o=mirror.c=d -o day=1.zst -o mirror.d/day=1 -o storage.zst -o";
        let words: Vec<String> = line.split(' ').map(String::from).collect();
        assert_eq!(keys_among(&words), ["storage.db", "replayer", "mirror.c"]);
        let words = ["-oobjstorage.url=a", "-oobjstorage_dst.root=b"].map(String::from);
        assert_eq!(keys_among(&words), ["objstorage.url", "objstorage_dst.root"]);
    }

    #[test]
    fn options_reach_maps_lists_and_librdkafka_keys() {
        let mut root = Node::parse("storage: {steps: [{cls: a}, {cls: b}]}").unwrap();
        for option in [
            "storage.steps.1.cls=noop",
            "journal_client.sasl.username=a=b",
            "journal_client.consumer_settings.client.id=c",
            "replayer.error_reporter.db=[1]",
        ] {
            apply(&mut root, option).unwrap();
        }
        let expected = "{storage: {steps: [{cls: a}, {cls: noop}]},
            journal_client: {sasl.username: a=b, consumer_settings: {client.id: c}}, replayer: {error_reporter: {db: [1]}}}";
        assert!(root == Node::parse(expected).unwrap());
        for bad in ["storage", "storage.steps.2.cls=x", "storage.steps.0.cls.deeper=x", "a={"] {
            assert!(apply(&mut root, bad).is_err(), "{bad}");
        }
    }
}
