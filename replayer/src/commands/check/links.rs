//! `check` for the links of a `mirror` section.

use replay_backends::Error;

use super::findings::{Finding, Settings, Verdict};
use crate::mirror::{Inspector, Link, Outcome};
use crate::telemetry::text::plural;

pub(super) fn settings(links: &[Link]) -> Settings {
    Settings { section: "mirror", lines: links.iter().flat_map(Link::describe).collect() }
}

/// Blocks.
pub(super) fn try_out(link: Link, memory_limit: usize) -> Vec<Finding> {
    findings(link, memory_limit).unwrap_or_else(|error| vec![Finding::of("link", Err::<&str, _>(error))])
}

fn findings(link: Link, memory_limit: usize) -> Result<Vec<Finding>, Error> {
    let name = link.to_string();
    let inspection = Inspector::new(link, memory_limit)?.inspect(false)?;
    let topics = inspection.topics.values().filter(|outcome| matches!(outcome, Outcome::Mirrored(_))).count() as u64;
    let size =
        format!("{name}: {}, {}", plural(topics, "topic"), plural(inspection.positions.len() as u64, "partition"));
    let whole = match topics {
        0 => Finding::new("link", Verdict::Warning, size).with_remedy("`mirror --dry-run` says why each is skipped."),
        _ => Finding::new("link", Verdict::Ok, size),
    };
    let problem =
        |(what, remedy)| Finding::new("link", Verdict::Problem, format!("{name}: {what}")).with_remedy(remedy);
    Ok([whole].into_iter().chain(inspection.problems().into_iter().map(problem)).collect())
}
