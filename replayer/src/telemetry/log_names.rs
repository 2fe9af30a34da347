//! The names of the program's parts in `-l`, in JSON log lines and in Sentry. They stay as they are when a module moves.

pub(super) const OUR_TARGETS: &[&str] = &["replay", "librdkafka"];

/// The Python loggers that deployments name, and the parts that stand for them. The first match counts.
const PYTHON_LOGGERS: &[(&str, &[&str])] = &[
    ("swh.journal.client.rdkafka", &["librdkafka"]),
    ("swh.journal", &["replay::journal", "librdkafka"]),
    ("swh.storage.proxies", &["replay_backends::layers"]),
    ("swh.storage", &["replay"]),
];

/// A part's name, and a module that belongs to it. Any other module goes by its own path.
const MOVED: &[(&str, &str)] = &[
    ("replay::commands", "replay::cli"),
    ("replay::commands", "replay::jobs"),
    ("replay::engine", "replay_engine::batches"),
    ("replay::failures", "replay_engine::failures"),
    ("replay::journal", "replay_engine::journal"),
    ("replay_backends::kafka::oidc", "replay_kafka::oidc"),
    ("replay::kafka", "replay_kafka"),
    ("replay::loss", "replay_engine::loss"),
    ("replay::pipeline", "replay_engine::handler"),
    ("replay::schemas", "replay_mirror::schemas"),
    ("replay::mirror", "replay_mirror"),
    ("replay::storm", "replay_engine::storm"),
    ("replay_backends::layers::blocking", "replay_backends::blocking"),
    ("replay_backends::layers::journal_writer", "replay_backends::journal_writer"),
    ("replay_backends::layers::persistent", "replay_storage::retry"),
    ("replay_backends::layers", "replay_storage::layers"),
    ("replay_backends::outage", "replay_common::outage"),
    ("replay_backends::settings", "replay_common::settings"),
];

/// The prefixes of the modules that a name in `-l` means.
pub(super) fn targets_of(name: &str) -> Vec<String> {
    let names = match PYTHON_LOGGERS.iter().find(|(logger, _)| name.starts_with(logger)) {
        Some((_, names)) => names,
        None if matches!(name, "" | "swh") => OUR_TARGETS,
        None => &[name][..],
    };
    let mut targets: Vec<String> = names.iter().map(|name| name.to_string()).collect();
    // `replay` is a prefix of every module already.
    for name in names.iter().filter(|name| **name != "replay") {
        for (part, module) in MOVED {
            let is_within = part.starts_with(name).then_some("");
            targets.extend(name.strip_prefix(part).or(is_within).map(|rest| format!("{module}{rest}")));
        }
    }
    targets
}

pub(super) fn name_of(module: &str) -> String {
    let moved = MOVED.iter().find_map(|(part, moved)| Some(format!("{part}{}", module.strip_prefix(moved)?)));
    moved.unwrap_or_else(|| module.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_in_a_line_selects_its_module() {
        for (module, name) in [
            ("replay_engine::journal::kafka::monitor", "replay::journal::kafka::monitor"),
            ("replay_mirror::schemas::import", "replay::schemas::import"),
            ("replay_storage::retry", "replay_backends::layers::persistent"),
            ("replay::config", "replay::config"),
        ] {
            assert_eq!(name_of(module), name);
            assert!(targets_of(name).contains(&module.to_owned()), "{name}");
        }
        assert!(targets_of("swh.storage.proxies.buffer").contains(&"replay_storage::retry".to_owned()));
        assert!(!targets_of("replay::engine").iter().any(|target| target.contains("journal")));
    }
}
