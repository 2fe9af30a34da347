//! What `check` has to say, and how it looks. Pure.

use replay_backends::Error;
use serde::Serialize;

use crate::telemetry::text::harmless;

const MARGIN: &str = "        ";

/// The effective settings of one section of the config, secrets hidden.
#[derive(Serialize)]
pub(super) struct Settings {
    pub section: &'static str,
    pub lines: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Finding {
    pub subject: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    Ok,
    /// A worker would run all the same.
    Warning,
    Problem,
}

impl Finding {
    pub(super) fn new(subject: &'static str, verdict: Verdict, detail: impl ToString) -> Self {
        Self { subject, verdict, detail: detail.to_string(), remedy: None }
    }

    /// The outcome of trying a server, with what to say if it went well.
    pub(super) fn of(subject: &'static str, outcome: Result<impl ToString, Error>) -> Self {
        match outcome {
            Ok(detail) => Self::new(subject, Verdict::Ok, detail),
            Err(error) => Self::new(subject, Verdict::Problem, &error)
                .with_remedy(error.remedy().unwrap_or("Check its address in the config, and that it is up.")),
        }
    }

    pub(super) fn with_remedy(self, remedy: &str) -> Self {
        Self { remedy: Some(remedy.to_owned()), ..self }
    }

    pub(super) fn render(&self, width: usize) -> String {
        let verdict = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Problem => "PROBLEM",
        };
        let remedy = self.remedy.iter().flat_map(|it| it.lines()).map(|line| {
            // An indented line is a command, which must stay whole to be copied.
            wrapped(MARGIN, line, if line.starts_with(' ') { usize::MAX } else { width })
        });
        let heading = format!("{verdict:8}{}: ", self.subject);
        wrapped(&heading, &self.detail, width) + &remedy.collect::<String>()
    }
}

impl Settings {
    pub(super) fn render(&self, width: usize) -> String {
        let lines = self.lines.iter().map(|line| wrapped("  ", line, width));
        format!("{}\n{}\n", self.section, lines.collect::<String>())
    }
}

fn wrapped(heading: &str, text: &str, width: usize) -> String {
    let options = textwrap::Options::new(width).initial_indent(heading).subsequent_indent(MARGIN);
    let whole_words = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&harmless(text), whole_words) + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_is_wrapped_between_words_and_commands_stay_whole() {
        let finding = Finding::new("db", Verdict::Problem, "it is read-only just now")
            .with_remedy("As its owner, please run this:\n  GRANT INSERT ON everything TO somebody;");
        let lines = [
            "PROBLEM db: it is",
            "        read-only just now",
            "        As its owner,",
            "        please run this:",
            "          GRANT INSERT ON everything TO somebody;",
        ];
        assert_eq!(Vec::from_iter(finding.render(26).lines()), lines);
    }
}
