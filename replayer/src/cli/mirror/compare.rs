//! `replay mirror compare`.

use replay_common::text::{count, plural, terminal_safe};
use replay_mirror::{Comparison, Counts, Difference, Inspector, Link};
use serde_json::json;

use crate::cli::output::say;

/// Blocks.
pub(super) fn run(links: Vec<Link>, memory_limit: usize, json: bool) -> anyhow::Result<()> {
    let (mut reports, mut compared, mut differing, mut left_out) = (Vec::new(), 0, 0, 0);
    // The exit code counts even if nobody reads on.
    let print = |line: String| _ = (!json).then(|| say(&format!("{}\n", terminal_safe(&line))));
    for link in links {
        let (name, mut partitions) = (link.to_string(), Vec::new());
        print(format!("link {name}"));
        let problems = replay_mirror::compare(&Inspector::new(link, memory_limit)?, |comparison| {
            print(line(&comparison));
            partitions.push(comparison);
        })?;
        let problems: Vec<String> = problems.iter().map(ToString::to_string).collect();
        problems.iter().for_each(|problem| print(format!("  PROBLEM: {problem}")));
        compared += partitions.len() as u64;
        differing += partitions.iter().filter(|it| it.difference.is_some()).count() as u64;
        left_out += problems.len();
        reports.push(json!({"link": name, "partitions": partitions, "problems": problems}));
    }
    if json {
        say(&format!("{}\n", json!({"links": reports})))?;
    }
    anyhow::ensure!(differing == 0, "the copy differs in {differing} of {}", plural(compared, "partition"));
    anyhow::ensure!(left_out == 0, "not everything could be compared");
    anyhow::ensure!(compared > 0, "no topic is copied; `mirror --dry-run` says why each is skipped");
    print(format!("No difference in {}.", plural(compared, "partition")));
    Ok(())
}

fn line(Comparison { topic, partition, copy, counts, lag, difference }: &Comparison) -> String {
    let Counts { equal, compacted, expired_on_source, expired_on_copy, merged } = *counts;
    let allowed = [
        (compacted, "compacted away"),
        (expired_on_source, "expired on the source"),
        (expired_on_copy, "expired on the copy"),
        (merged, "from elsewhere"),
        (*lag, "offsets of lag"),
    ];
    let allowed: String =
        allowed.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!(", {} {what}", count(*n))).collect();
    let difference = difference.as_ref().map(|Difference { kind, source_offset, copy_offset, detail }| {
        let places = [(source_offset, "source"), (copy_offset, "copy")];
        let places = places.iter().filter_map(|(offset, log)| Some(format!("offset {} of the {log}", (**offset)?)));
        format!("; then a {} record at {}: {detail}", kind.to_uppercase(), places.collect::<Vec<_>>().join(" and "))
    });
    format!(
        "  topic {topic} -> {copy}, partition {partition}: {} equal{allowed}{}",
        count(equal),
        difference.unwrap_or_default()
    )
}
