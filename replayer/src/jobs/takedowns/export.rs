//! `takedowns export` and `import`: the register as a file of JSON lines.
//!
//! The first line has the version, each later one a fact, and the last their number.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use replay_common::{AtomicFile, Error};
use serde::{Deserialize, Serialize};

use super::setup::Setup;
use crate::jobs::JobContext;
use crate::takedowns::{Condition, Fact, Register, Subject, VERSION};

const FACTS_AT_ONCE: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Head {
    replay_takedowns: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    Fact { subject: String, fact: Fact },
    End { facts: u64 },
}

/// Gives the number of facts.
pub(crate) async fn export(context: &JobContext, path: &Path) -> anyhow::Result<u64> {
    let setup = Setup::read(context)?;
    // What is left of a damaged one is worth saving too.
    if setup.register.condition().await? == Condition::Absent {
        setup.require_register().await?;
    }
    check_nothing_is_lost(&setup.register, path).await?;
    let failed = |error: io::Error| {
        Error::setup(format!("cannot write {}: {error}", path.display()), "Name a file on a disk with room.")
    };
    let file = AtomicFile::create_private(path).map_err(failed)?;
    let (mut out, mut after, mut facts) = (BufWriter::new(file.file()), None, 0);
    write_line(&mut out, &Head { replay_takedowns: VERSION }).map_err(failed)?;
    while let Some(page) = setup.register.page(&mut after).await? {
        for history in page {
            for fact in history.facts {
                write_line(&mut out, &Line::Fact { subject: history.subject.to_string(), fact }).map_err(failed)?;
                facts += 1;
            }
        }
    }
    write_line(&mut out, &Line::End { facts }).and_then(|()| out.flush()).map_err(failed)?;
    drop(out);
    file.commit().map_err(failed)?;
    Ok(facts)
}

fn write_line(out: &mut impl Write, line: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    writeln!(out)
}

/// Else a nightly export of a register that was lost or set back would replace the only copy of a decision.
async fn check_nothing_is_lost(register: &Register, path: &Path) -> Result<(), Error> {
    if path.metadata().map_or(true, |it| it.is_file() && it.len() == 0) {
        return Ok(());
    }
    let left_alone =
        |why: &str, remedy: &str| Error::setup(format!("{} was left as it is: {why}", path.display()), remedy);
    let mut file = ExportFile::open(path)
        .map_err(|_| left_alone("it is no export of a takedown register", "Name another file."))?;
    while let mut facts = file.next()?
        && !facts.is_empty()
    {
        facts.retain(|(_, fact)| matches!(fact, Fact::Decided { .. } | Fact::Created { .. }));
        let histories = register.histories(&Vec::from_iter(facts.iter().map(|(subject, _)| subject.clone()))).await?;
        if histories.iter().zip(&facts).any(|(history, (_, fact))| !history.facts.contains(fact)) {
            let remedy = "If this register was recreated or set back, import that file first. Else name another file.";
            return Err(left_alone("it holds decisions that this register lacks, or is of another register", remedy));
        }
    }
    Ok(())
}

/// Adds the file's facts to those that the register has. Gives their number.
pub(crate) async fn import(context: &JobContext, path: &Path) -> anyhow::Result<u64> {
    let Setup { register, .. } = Setup::read(context)?;
    let mut file = ExportFile::open(path)?;
    // First all of it, so that a damaged file changes nothing.
    while !file.next()?.is_empty() {}

    let (is_whole, mut file, mut ids) =
        (register.condition().await? == Condition::Whole, ExportFile::open(path)?, Vec::new());
    let add = async |facts: &[_]| match facts {
        [] => Ok(()),
        _ if is_whole => register.add(facts).await,
        _ => register.add_unlisted(facts).await,
    };
    while let mut facts = file.next()?
        && !facts.is_empty()
    {
        ids.extend(facts.extract_if(.., |(subject, _)| *subject == Subject::Register));
        add(&facts).await?;
    }
    // Last, as the workers that began with the exported register wait for its id.
    add(&ids).await?;
    if !is_whole {
        register.mend().await?;
    }
    Ok(file.facts)
}

struct ExportFile<'a> {
    path: &'a Path,
    lines: io::Lines<BufReader<File>>,
    number: u64,
    facts: u64,
    has_ended: bool,
}

impl<'a> ExportFile<'a> {
    fn open(path: &'a Path) -> Result<Self, Error> {
        let lines = BufReader::new(File::open(path).map_err(|error| unreadable(path, &error))?).lines();
        let mut file = Self { path, lines, number: 0, facts: 0, has_ended: false };
        let first = file.line()?.and_then(|line| serde_json::from_str(&line).ok());
        let head: Head = first.ok_or_else(|| file.problem("it is no export of a takedown register"))?;
        match head.replay_takedowns {
            VERSION => Ok(file),
            other => Err(file.problem(&format!("its version is {other}, and this replay knows only {VERSION}"))),
        }
    }

    /// The next that is not blank.
    fn line(&mut self) -> Result<Option<String>, Error> {
        while let Some(line) = self.lines.next() {
            self.number += 1;
            let line = line.map_err(|error| self.problem(&error.to_string()))?;
            if let line = line.trim_start_matches('\u{feff}').trim()
                && !line.is_empty()
            {
                return Ok(Some(line.to_owned()));
            }
        }
        Ok(None)
    }

    /// Empty at the end of a whole file.
    fn next(&mut self) -> Result<Vec<(Subject, Fact)>, Error> {
        let mut facts = Vec::new();
        while facts.len() < FACTS_AT_ONCE {
            match (self.line()?.map(|line| serde_json::from_str(&line)), self.has_ended) {
                (None, true) => break,
                (None, false) => return Err(self.problem("the file is cut off")),
                (Some(_), true) => return Err(self.problem("this comes after the export's last line")),
                (Some(Ok(Line::End { facts })), _) if facts == self.facts => self.has_ended = true,
                (Some(Ok(Line::End { facts })), _) => {
                    return Err(self.problem(&format!("the export had {facts} facts, and the file has {}", self.facts)));
                }
                (Some(Ok(Line::Fact { subject, fact })), _) if let Some(subject) = Subject::parse(&subject) => {
                    self.facts += 1;
                    facts.push((subject, fact));
                }
                (Some(_), _) => return Err(self.problem("this is no fact")),
            }
        }
        Ok(facts)
    }

    fn problem(&self, problem: &str) -> Error {
        unreadable(self.path, &format_args!("line {}: {problem}", self.number.max(1)))
    }
}

fn unreadable(path: &Path, problem: &dyn std::fmt::Display) -> Error {
    Error::setup(format!("{}: {problem}", path.display()), "Name a whole file that `replay takedowns export` wrote.")
}
