//! `takedowns remove`: prints the plan, and with `--yes` carries it out.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use replay_common::Usage;
use replay_common::text::{self, count, plural, terminal_safe};
use serde_json::json;

use super::names::Names;
use crate::cli::output::say;
use crate::cli::values::json_text;
use crate::jobs::JobContext;
use crate::jobs::takedowns::remove::{self, Plan, Planned, Removal};

const MOST_SHOWN: usize = 50;

#[derive(Args)]
pub(super) struct Options {
    #[command(flatten)]
    names: Names,

    /// Save the objects here first, for `restore`. A file of an earlier `remove` is added to
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Do it; without this, only the plan is printed
    #[arg(long)]
    yes: bool,

    /// Hold the objects back and delete their failure records, but leave the storage to swh.alter
    #[arg(long)]
    record_only: bool,

    /// Also delete the rows and files that are too damaged to be saved
    #[arg(long)]
    discard_unreadable: bool,
}

pub(super) async fn run(context: &JobContext, options: Options, json: bool) -> anyhow::Result<()> {
    let Options { names, save, yes, record_only, discard_unreadable: discards_unreadable } = options;
    let options = remove::Options { wanted: names.into(), save: save.clone(), record_only, discards_unreadable };
    let mut removal = Removal::plan(context, options).await?;
    if !json {
        say(&lines(&removal.plan, record_only))?;
    }
    let outcome = match yes {
        true => removal.carry_out().await,
        false if record_only => Err(Usage("nothing was changed: add --yes".into()).into()),
        false => Err(Usage("nothing was deleted: add --save FILE and --yes".into()).into()),
    };
    if json {
        let mut members = json!(removal.plan);
        members["done"] = json!(outcome.is_ok());
        say(&format!("{}\n", json_text(&members)))?;
        return outcome;
    }
    outcome?;
    if let stay @ 1.. = removal.plan.files_that_stay {
        say(&format!(
            "\nStill in an object storage that may not delete: {}. See `allow_delete`.\n",
            plural(stay, "file")
        ))?;
    }
    if let unknown @ 1.. = removal.plan.files_not_looked_for {
        say(&format!("\nNot looked for, for want of hashes: {}. See what stays behind.\n", plural(unknown, "file")))?;
    }
    let done = if record_only { "They are held back from now on, and may now be deleted." } else { "Removed." };
    let undoes =
        if removal.plan.saves_objects { "undoes this" } else { "ends that, but the file holds none of the objects" };
    let undo = save.map(|path| format!(" `replay takedowns restore {}` {undoes}.", path.display()));
    Ok(say(&format!("\n{done}{}\n", undo.unwrap_or_default()))?)
}

fn lines(
    Plan {
        objects, types, unreadable, failure_records, files, files_that_stay, left_out, stays, is_register_new, ..
    }: &Plan,
    record_only: bool,
) -> String {
    let mut lines = vec![format!(
        "To {}: {}",
        if record_only { "hold back" } else { "remove" },
        plural(objects.len() as u64, "object")
    )];
    lines.extend(objects.iter().take(MOST_SHOWN).map(|Planned { swhid, url, stored }| {
        let absent = if *stored == Some(false) { "  (not stored; it will be held back)" } else { "" };
        format!("  {}{absent}", terminal_safe(url.as_ref().unwrap_or(swhid)))
    }));
    if objects.len() > MOST_SHOWN {
        lines.push(format!("  and {} more, which --json lists", count((objects.len() - MOST_SHOWN) as u64)));
    }
    lines.extend(left_out_lines(left_out));
    if *is_register_new {
        lines.push(
            "This Redis has no register yet. Only workers whose config names it will hold the objects back.".into(),
        );
    }
    let records =
        [(&"file", files), (&"failure record", failure_records)].into_iter().filter(|(_, number)| **number > 0);
    let mut table = text::table(&[if record_only { "to save" } else { "to delete" }, "count"]);
    table.add_rows(types.iter().chain(records).map(|(name, number)| [(*name).to_owned(), count(*number)]));
    lines.extend((!table.is_empty()).then(|| format!("\n{}", table.trim_fmt())));
    lines.extend(unreadable.iter().map(|problem| format!("Cannot be saved: {}", terminal_safe(problem))));
    lines.push("\nWhat stays behind:".into());
    let item = textwrap::Options::new(100).initial_indent("  - ").subsequent_indent("    ");
    lines.extend(
        (*files_that_stay > 0)
            .then(|| format!("  - {} in an object storage that may not delete.", plural(*files_that_stay, "file"))),
    );
    lines.extend(stays.iter().map(|sentence| textwrap::fill(sentence, &item)));
    lines.join("\n") + "\n"
}

pub(super) fn left_out_lines(left_out: &BTreeMap<&str, u64>) -> impl Iterator<Item = String> {
    left_out
        .iter()
        .map(|(state, number)| format!("Left out unless you name them: {} {state}.", plural(*number, "object")))
}
