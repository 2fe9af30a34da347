//! `replay check`: would a worker run on this config?

use clap::Args;
use replay_common::Usage;
use replay_common::text::{plural, terminal_safe};

use super::links::LinkChoice;
use super::output::say;
use crate::jobs::JobContext;
use crate::jobs::check::{ConfigCheck, Finding, Settings, Verdict};

const MARGIN: &str = "        ";

#[derive(Args)]
#[command(after_help = "Exit codes: 0 no problem, 1 a problem with a server, 2 a problem in the config.")]
pub(super) struct Options {
    /// Check only the config, and contact no server
    #[arg(long)]
    offline: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    links: LinkChoice,
}

pub(super) async fn run(context: &JobContext, options: &Options) -> anyhow::Result<()> {
    let config = context.source.load()?;
    let (check, mut findings) = ConfigCheck::read(&config, context, &options.links.names);
    let config_is_wrong = !findings.is_empty();
    if !config_is_wrong {
        findings.push(Finding::new("config", Verdict::Ok, "every key is understood"));
    }
    let settings = check.settings();
    let width = console::Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
    if !options.json {
        say(&settings.iter().map(|section| render_settings(section, width)).collect::<String>())?;
    }
    if !options.offline {
        findings.extend(check.try_servers(&config, context).await?);
    }

    let problems = findings.iter().filter(|finding| finding.verdict == Verdict::Problem).count() as u64;
    if options.json {
        say(&format!("{}\n", serde_json::json!({"problems": problems, "findings": findings, "settings": settings})))?;
    } else {
        say(&findings.iter().map(|finding| render(finding, width)).collect::<String>())?;
    }
    let verdict = format!("found {}", plural(problems, "problem"));
    match problems {
        0 => Ok(()),
        _ if config_is_wrong => Err(Usage(verdict).into()),
        _ => Err(anyhow::anyhow!(verdict)),
    }
}

fn render(finding: &Finding, width: usize) -> String {
    let verdict = match finding.verdict {
        Verdict::Ok => "ok",
        Verdict::Warning => "warning",
        Verdict::Problem => "PROBLEM",
    };
    let remedy = finding.remedy.iter().flat_map(|it| it.lines()).map(|line| {
        // An indented line is a command, which must stay whole to be copied.
        wrapped(MARGIN, line, if line.starts_with(' ') { usize::MAX } else { width })
    });
    let heading = format!("{verdict:8}{}: ", finding.subject);
    wrapped(&heading, &finding.detail, width) + &remedy.collect::<String>()
}

fn render_settings(settings: &Settings, width: usize) -> String {
    let lines = settings.lines.iter().map(|line| wrapped("  ", line, width));
    format!("{}\n{}\n", settings.section, lines.collect::<String>())
}

fn wrapped(heading: &str, text: &str, width: usize) -> String {
    let options = textwrap::Options::new(width).initial_indent(heading).subsequent_indent(MARGIN);
    let whole_words = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&terminal_safe(text), whole_words) + "\n"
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
        assert_eq!(Vec::from_iter(render(&finding, 26).lines()), lines);
    }
}
