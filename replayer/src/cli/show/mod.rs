//! `replay show`.

mod absence;
mod message;
mod object;

use std::io::{BufWriter, Write, stdout};

use clap::Args;
use serde_json::json;

use super::takedowns::history;
use super::values::json_text;
use crate::jobs::JobContext;
use crate::jobs::show::message::Place;
use crate::jobs::show::{self, Name, Outcome};

#[derive(Args)]
pub(super) struct Options {
    /// An object's SWHID, or an origin's URL
    #[arg(value_name = "SWHID|URL", value_parser = Name::parse, required_unless_present = "at")]
    name: Option<Name>,

    /// If it is absent, read its partition to find its message and any tombstone
    #[arg(long)]
    search: bool,

    /// Print the message at this place, as an error names it
    #[arg(long, value_name = "TOPIC:PARTITION:OFFSET", conflicts_with_all = ["name", "search"])]
    at: Option<Place>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(context: &JobContext, Options { name, search, at, json }: Options) -> anyhow::Result<()> {
    let mut out = BufWriter::new(stdout());
    if let Some(place) = at {
        let found = show::message::at(context, place.clone()).await?;
        match json {
            true => writeln!(out, "{}", json_text(&message::as_json(&place, &found)))?,
            false => message::write(&mut out, &place, &found)?,
        }
        return Ok(out.flush()?);
    }
    let Some(name) = name else { return Ok(()) };
    let (outcome, swhid) = (show::run(context, &name, search).await?, name.swhid.to_string());
    let takedown = show::takedown(context, &name).await?;
    let with_takedown = |mut members: serde_json::Value| {
        members["takedown"] = takedown.as_ref().map(history::as_json).into();
        json_text(&members)
    };
    let printed = match (&outcome, json) {
        (Outcome::Stored(all), true) => {
            let objects = Vec::from_iter(all.iter().map(object::as_json));
            writeln!(out, "{}", with_takedown(json!({"swhid": swhid, "stored": true, "objects": objects})))
        }
        (Outcome::Absent(absence), true) => writeln!(out, "{}", with_takedown(absence::as_json(&swhid, absence))),
        (Outcome::Stored(all), false) => all.iter().try_for_each(|stored| object::write(&mut out, &swhid, stored)),
        (Outcome::Absent(absence), false) => out.write_all(absence::lines(&swhid, absence).as_bytes()),
    };
    let note = takedown.filter(|_| !json).map(|it| format!("Takedown register: {}.\n", history::words(&it)));
    let printed = printed.and_then(|()| out.write_all(note.unwrap_or_default().as_bytes())).and_then(|()| out.flush());
    match outcome {
        Outcome::Absent(_) => anyhow::bail!("{swhid} is not stored"),
        Outcome::Stored(all) if all.iter().all(Result::is_err) => anyhow::bail!("the row of {swhid} makes no object"),
        Outcome::Stored(_) => Ok(printed?),
    }
}
