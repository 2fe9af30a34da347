//! Refuses the origins on swh.storage's block list, with their visits and statuses.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use replay_common::Error;
use replay_common::settings::{ConfigError, Section};
use replay_storage::{Access, Check, Entry, Layer, LayerFactory, Noop, Reason, Refusal, Storage};
use tokio_postgres::types::Type;

use crate::postgresql::client::{Database, Pool, Statement};

const REPOSITORY_SUFFIXES: [&str; 5] = [".git", ".svn", ".hg", ".cvs", ".CVS"];

/// No origin has a longer URL, so the backend refuses those.
const LONGEST_URL: usize = 2047;

const FIND_RULES: &str = "SELECT coalesce(array_agg(url_match), '{}'), coalesce(array_agg(request::text), '{}'), \
                          coalesce(array_agg(state::text), '{}') FROM blocked_origin WHERE url_match = ANY ($1)";

const LOG_MATCHES: &str = "INSERT INTO blocked_origin_log (url, url_match, request, state) \
                           SELECT unnest($1), unnest($2), unnest($3)::uuid, unnest($4)::blocked_state \
                           ON CONFLICT DO NOTHING";

#[derive(Debug)]
pub(crate) struct Config {
    database: Database,
}

impl LayerFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let conninfo = match keys.optional("blocking_db")? {
            Some(by_old_name) => keys.optional("db")?.unwrap_or(by_old_name),
            None => keys.required("db")?,
        };
        Ok(Self { database: Database::read(conninfo, keys, 5)? })
    }

    fn describe(&self) -> String {
        self.database.to_string()
    }

    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        let create_schema = self.database.creation_commands("storage:blocking", "");
        Ok(Arc::new(Blocking { inner, pool: Pool::new(&self.database, create_schema)? }))
    }

    fn suits_fill(&self) -> bool {
        true
    }

    fn check(&self) -> Option<Check<'_>> {
        Some(Box::pin(async {
            self.wrap(Arc::new(Noop))?.check(Access::Write).await.and(Ok("the block list can be read"))
        }))
    }
}

struct Blocking {
    inner: Arc<dyn Storage>,
    pool: Pool,
}

/// A row of `blocked_origin`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    pattern: String,
    request: String,
    state: String,
}

impl Rule {
    fn blocks(&self) -> bool {
        self.state != "non_blocked"
    }
}

impl Blocking {
    /// The deciding rule of each URL that has one.
    async fn decide<'a>(&self, urls: BTreeSet<&'a str>) -> Result<HashMap<&'a str, Rule>, Error> {
        let mut session = self.pool.session(&[]).await?;
        let wanted: BTreeSet<String> = urls.iter().flat_map(|url| patterns(url)).collect();
        let found = session.ask(Statement::new(FIND_RULES).bind(Vec::from_iter(wanted), Type::TEXT_ARRAY)).await?;
        let (requests, states) = (found.column::<Vec<String>>(1)?, found.column::<Vec<String>>(2)?);
        let rules = found.column::<Vec<String>>(0)?.into_iter().zip(requests).zip(states);
        let rules = by_pattern(rules.map(|((pattern, request), state)| Rule { pattern, request, state }));

        Ok(urls.into_iter().filter_map(|url| Some((url, deciding_rule(url, &rules)?.clone()))).collect())
    }

    /// Every match is logged, whether it blocks or not.
    async fn log(&self, decided: &HashMap<&str, Rule>) -> Result<(), Error> {
        if decided.is_empty() {
            return Ok(());
        }
        let rows: Vec<_> =
            decided.iter().map(|(url, rule)| [*url, &rule.pattern, &rule.request, &rule.state]).collect();
        let columns = (0..4).map(|column| rows.iter().map(|row| row[column].to_owned()).collect::<Vec<_>>());
        let insert = columns.fold(Statement::new(LOG_MATCHES), |log, column| log.bind(column, Type::TEXT_ARRAY));
        self.pool.session(&[]).await?.ask(insert).await.map(drop)
    }

    /// The refusals in the batch's order, and the matches to log once the call has succeeded: a retry would repeat them.
    async fn blocked<'a>(&self, batch: &'a [Entry]) -> Result<(Vec<Refusal>, HashMap<&'a str, Rule>), Error> {
        let is_storable = |url: &&str| url.len() <= LONGEST_URL && !url.contains('\0');
        let urls: BTreeSet<&str> =
            batch.iter().filter_map(|object| object.origin_url()).map(|url| &**url).filter(is_storable).collect();
        if urls.is_empty() {
            return Ok(Default::default());
        }
        let decided = self.decide(urls).await?;
        let refusal = |(index, object): (usize, &Entry)| {
            let Rule { pattern, request, state } = decided.get(&**object.origin_url()?).filter(|rule| rule.blocks())?;
            let message = format!("the origin is {state}: it matches {pattern:?} of request {request}");
            Some(Refusal::new(index, Reason::BlockedOrigin, message))
        };
        Ok((batch.iter().enumerate().filter_map(refusal).collect(), decided))
    }
}

#[async_trait]
impl Layer for Blocking {
    fn inner(&self) -> &dyn Storage {
        &*self.inner
    }

    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let (refusals, matches) = self.blocked(batch).await?;
        let refusals = self.pass_on_others(batch, refusals).await?;
        self.log(&matches).await.and(Ok(refusals))
    }

    async fn refusals(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let (refusals, matches) = self.blocked(batch).await?;
        self.log(&matches).await.and(Ok(refusals))
    }

    async fn check_layer(&self, access: Access) -> Result<(), Error> {
        let mut statements = vec![Statement::new("SELECT FROM blocked_origin LIMIT 0")];
        if access == Access::Write {
            statements.push(Statement::new("INSERT INTO blocked_origin_log (url) SELECT '' WHERE false"));
        }
        self.pool.session(&[]).await?.transaction(statements).await?;
        self.pool.open_minimum().await
    }
}

/// Of several requests about one pattern, one that blocks wins.
fn by_pattern(rules: impl Iterator<Item = Rule>) -> HashMap<String, Rule> {
    let mut rules: Vec<Rule> = rules.collect();
    rules.sort_by_key(Rule::blocks);
    rules.into_iter().map(|rule| (rule.pattern.clone(), rule)).collect()
}

fn deciding_rule<'a>(url: &str, rules: &'a HashMap<String, Rule>) -> Option<&'a Rule> {
    patterns(url).iter().filter_map(|pattern| rules.get(pattern)).max_by_key(|rule| rule.pattern.len())
}

/// What a rule may name to match `url`: itself, bare of final slashes and of a suffix, and each shorter path.
///
/// Rules are compared as text, so the URL is cut, not parsed and normalised.
fn patterns(url: &str) -> Vec<String> {
    let trimmed = url.trim_end_matches('/');
    let bare = REPOSITORY_SUFFIXES.iter().find_map(|suffix| trimmed.strip_suffix(suffix));
    let mut patterns: Vec<String> = [url, trimmed].into_iter().chain(bare).map(String::from).collect();
    let before_query = trimmed.split(['?', '#']).next().unwrap_or_default();
    if let Some((scheme, rest)) = before_query.split_once("://") {
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut prefix = format!("{}://{host}", scheme.to_ascii_lowercase());
        for segment in path.trim_start_matches('/').split('/') {
            patterns.push(prefix.clone());
            prefix = format!("{prefix}/{segment}");
        }
    }
    patterns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_decides() {
        let rules = [
            ("https://a.example", "blocked"),
            ("https://a.example/free", "non_blocked"),
            ("https://a.example/free/but", "decision_pending"),
            ("https://b.example/repo", "blocked"),
            ("https://b.example/repo", "non_blocked"),
            ("git@c.example:repo", "blocked"),
        ];
        let rule =
            |(pattern, state): (&str, &str)| Rule { pattern: pattern.into(), request: "1".into(), state: state.into() };
        let rules = by_pattern(rules.into_iter().map(rule));
        for (url, state) in [
            ("https://a.example", Some("blocked")),
            ("HTTPS://a.example//x/y?z=/", Some("blocked")),
            ("https://a.example/freedom", Some("blocked")),
            ("https://a.example/free/x", Some("non_blocked")),
            ("https://a.example/free/but.git//", Some("decision_pending")),
            ("https://a.example.org/x", None),
            ("https://b.example/repo.CVS", Some("blocked")),
            ("https://b.example/repo.bzr", None),
            ("https://b.example/repo?x", None),
            ("https://b.example", None),
            ("git@c.example:repo.git", Some("blocked")),
            ("", None),
        ] {
            assert_eq!(deciding_rule(url, &rules).map(|rule| rule.state.as_str()), state, "{url}");
        }
    }
}
