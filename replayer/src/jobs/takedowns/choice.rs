//! Which objects a decision is about.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use replay_common::Usage;
use replay_common::text::printable;

use super::setup::Setup;
use crate::jobs::show::Name;
use crate::takedowns::{Fact, History, State, Subject};

/// As a person gave them: SWHIDs, URLs and the identifiers of removals.
pub(crate) struct Wanted {
    pub names: Vec<String>,
    /// Each has a name a line. `-` is standard input.
    pub files: Vec<PathBuf>,
}

pub(super) struct Chosen {
    pub history: History,
    pub url: Option<String>,
}

pub(super) struct Choice {
    pub objects: Vec<Chosen>,
    /// The objects of a removal that the decision does not cover unless they are named, by their state's words.
    pub left_out: BTreeMap<&'static str, u64>,
}

#[derive(Debug, PartialEq)]
enum Named {
    Removal(String),
    Subject(Subject, Option<String>),
}

fn interpret(text: &str, removals: &BTreeSet<String>) -> Result<Named, String> {
    if removals.contains(text) {
        return Ok(Named::Removal(text.to_owned()));
    }
    if let Some(subject @ (Subject::Sha1(_) | Subject::Message(_))) = Subject::parse(text) {
        return Ok(Named::Subject(subject, None));
    }
    if !text.contains(':') {
        return Err("it is no SWHID and no URL, and no removal in the register has that identifier".into());
    }
    let Name { swhid, origin } = Name::parse(text)?;
    Ok(Named::Subject(Subject::Object(swhid), origin.map(|origin| origin.url.to_string())))
}

/// Each with its number.
fn lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
}

fn read(path: &Path) -> Result<String, Usage> {
    let text = if path == "-" { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(path) };
    text.map_err(|error| Usage(format!("cannot read {}: {error}", path.display())))
}

impl Wanted {
    fn interpret(&self, removals: &BTreeSet<String>) -> Result<Vec<Named>, Usage> {
        let named = |text: &str, place: String| {
            interpret(text, removals).map_err(|problem| Usage(format!("{place}\"{}\": {problem}", printable(text))))
        };
        let mut all = self.names.iter().map(|name| named(name, String::new())).collect::<Result<Vec<_>, _>>()?;
        for path in &self.files {
            for (line, number) in lines(&read(path)?) {
                all.push(named(line, format!("{}, line {number}: ", path.display()))?);
            }
        }
        if all.is_empty() { Err(Usage("no object is named".into())) } else { Ok(all) }
    }

    /// Of a removal's objects it takes those whose state is `covered`.
    pub(super) async fn choose(&self, setup: &Setup, covered: [State; 2]) -> anyhow::Result<Choice> {
        let register = &setup.register;
        let (mut urls, mut removals) = (BTreeMap::<Subject, Option<String>>::new(), BTreeSet::new());
        let identifier = |fact| if let Fact::Removal { identifier, .. } = fact { Some(identifier) } else { None };
        let known = register.facts_of(Subject::Removals).await?.into_iter().filter_map(identifier).collect();
        for named in self.interpret(&known)? {
            match named {
                Named::Removal(identifier) => drop(removals.insert(identifier)),
                Named::Subject(subject, url) => {
                    let known = urls.entry(subject).or_default();
                    *known = url.or(known.take());
                }
            }
        }
        let mut histories = register.histories(&Vec::from_iter(urls.keys().cloned())).await?;
        if let Some(unknown) = histories.iter().find(|it| it.subject.swhid().is_none() && it.facts.is_empty()) {
            return Err(Usage(format!("the register has no {}", printable(&unknown.subject.to_string()))).into());
        }
        for (history, url) in histories
            .iter()
            .filter(|it| it.facts.is_empty())
            .filter_map(|it| Some((it, urls.get(&it.subject)?.as_ref()?)))
        {
            if !url.contains("://") {
                tracing::warn!(
                    "taking \"{url}\" for the URL of {}, as no removal has that identifier",
                    history.subject
                );
            }
        }
        let (mut left_out, mut after) = (BTreeMap::new(), None);
        while !removals.is_empty()
            && let Some(page) = register.page(&mut after).await?
        {
            let is_listed = |it: &History| it.removals().iter().any(|removal| removals.contains(*removal));
            for history in page.into_iter().filter(|it| is_listed(it) && !urls.contains_key(&it.subject)) {
                match history.state() {
                    state if covered.contains(&state) => histories.push(history),
                    state => *left_out.entry(state.words()).or_default() += 1,
                }
            }
        }
        let chosen = |history: History| {
            let url = urls.remove(&history.subject).flatten().or(history.url().map(str::to_owned));
            Chosen { history, url }
        };
        Ok(Choice { objects: histories.into_iter().map(chosen).collect(), left_out })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_identifier_is_not_taken_for_a_url() {
        let removals = BTreeSet::from(["case 7".to_owned(), "case:8".to_owned()]);
        assert_eq!(interpret("case:8", &removals), Ok(Named::Removal("case:8".into())));
        assert!(matches!(interpret("git@example.org:a", &removals), Ok(Named::Subject(_, Some(_)))));
        for text in ["case 9", "swh:1:rev:12", &"ab".repeat(20), "register"] {
            assert!(interpret(text, &removals).is_err(), "{text}");
        }
    }

    #[test]
    fn a_file_works_as_people_save_it() {
        assert!(lines("\u{feff}# why\r\n\r\n a:b \r\nc:d").eq([("a:b", 3), ("c:d", 4)]));
    }
}
