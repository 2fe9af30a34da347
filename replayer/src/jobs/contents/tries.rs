//! What follows a try at a file: another after a pause, or a verdict. Pure, but for [`until_verdict`].

use std::time::Duration;

use replay_common::{Error, ErrorKind};
use replay_contents::{Flaw, Operation, Outcome, Setback};
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// For a server's failure. The throttle does the real waiting.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// For a file that the source lacks, or that keeps failing.
const LONGEST_FILE_PAUSE: Duration = Duration::from_secs(60);
/// Bytes may be damaged on their way.
const FLAWED_TRIES: u32 = 3;
const SUSPECT_TRIES: u32 = 5;

#[derive(Clone, Copy)]
pub(super) struct Policy {
    /// From the first try.
    pub not_found_after: Duration,
    pub poison_after: Duration,
    /// Whether a failure counts against a file only if its server has answered other requests since the last.
    pub needs_evidence: bool,
}

#[derive(Clone)]
pub(super) struct Tries {
    policy: Policy,
    since: Instant,
    pub count: u32,
    flaws: u32,
    suspicion: Option<Suspicion>,
}

#[derive(Clone, Copy)]
struct Suspicion {
    since: Instant,
    failures: u32,
    operation: Operation,
    successes: u64,
}

pub(super) enum Next {
    Again(Duration),
    Verdict(Result<Done, Problem>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Done {
    Copied { reading: Duration, writing: Duration },
    Present,
    HeldBack,
}

/// Why a file is recorded.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Problem {
    pub kind: Kind,
    pub operation: Operation,
    pub cause: String,
}

/// The names are part of the records' format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    NotFound,
    LengthMismatch,
    HashMismatch,
    Corrupt,
    Refused,
    Poison,
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.cause)
    }
}

impl Tries {
    pub(super) fn new(policy: Policy, now: Instant) -> Self {
        Self { policy, since: now, count: 0, flaws: 0, suspicion: None }
    }

    pub(super) fn next(&mut self, outcome: Outcome, now: Instant) -> Next {
        self.count = self.count.saturating_add(1);
        let pause = |tries: u32, longest| FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(tries - 1)).min(longest);
        let problem = |kind, operation, cause| Next::Verdict(Err(Problem { kind, operation, cause }));
        match outcome {
            Outcome::Copied { reading, writing } => Next::Verdict(Ok(Done::Copied { reading, writing })),
            Outcome::Present => Next::Verdict(Ok(Done::Present)),
            Outcome::HeldBack => Next::Verdict(Ok(Done::HeldBack)),
            Outcome::NotFound => match self.policy.not_found_after.saturating_sub(now - self.since) {
                Duration::ZERO => problem(Kind::NotFound, Operation::Read, "the source does not have it".into()),
                left => Next::Again(pause(self.count, LONGEST_FILE_PAUSE).min(left)),
            },
            Outcome::Flawed(_) if self.flaws + 1 < FLAWED_TRIES => {
                self.flaws += 1;
                Next::Again(pause(self.flaws, LONGEST_PAUSE))
            }
            Outcome::Flawed(flaw) => {
                let kind = match flaw {
                    Flaw::Corrupt(_) => Kind::Corrupt,
                    Flaw::Refused(_) | Flaw::Archived(_) => Kind::Refused,
                    Flaw::Length { .. } => Kind::LengthMismatch,
                    Flaw::Hashes { .. } => Kind::HashMismatch,
                };
                problem(kind, Operation::Read, format!("in the source {flaw}"))
            }
            Outcome::Failed(Setback { operation, error, successes }) => match error.kind() {
                ErrorKind::Refused => problem(Kind::Refused, operation, error.to_string()),
                ErrorKind::Suspect => match self.suspect(operation, successes, now) {
                    it if it.failures >= SUSPECT_TRIES && now - it.since >= self.policy.poison_after => {
                        problem(Kind::Poison, operation, error.to_string())
                    }
                    it if it.failures > SUSPECT_TRIES => Next::Again(pause(it.failures, LONGEST_FILE_PAUSE)),
                    _ => Next::Again(pause(self.count, LONGEST_PAUSE)),
                },
                _ => {
                    self.suspicion = None;
                    Next::Again(pause(self.count, LONGEST_PAUSE))
                }
            },
        }
    }

    /// The time runs from the first failure that was the file's own, so a long outage before it counts for nothing.
    fn suspect(&mut self, operation: Operation, successes: u64, now: Instant) -> Suspicion {
        let first = Suspicion { since: now, failures: 1, operation, successes };
        *self.suspicion.insert(match self.suspicion.filter(|it| it.operation == operation) {
            Some(it) if self.policy.needs_evidence && it.successes == successes && it.failures == 1 => first,
            Some(it) if self.policy.needs_evidence && it.successes == successes => it,
            Some(it) => Suspicion { failures: it.failures + 1, successes, ..it },
            None => first,
        })
    }
}

/// For a command that has nothing else to do meanwhile. It waits for no file that the source lacks.
pub(super) async fn until_verdict<F>(
    poison_after: Duration,
    attempt: impl Fn() -> F,
) -> Result<Result<Done, Problem>, Error>
where
    F: Future<Output = Result<Outcome, Error>>,
{
    let mut tries =
        Tries::new(Policy { not_found_after: Duration::ZERO, poison_after, needs_evidence: false }, Instant::now());
    loop {
        match tries.next(attempt().await?, Instant::now()) {
            Next::Again(pause) => sleep(pause).await,
            Next::Verdict(verdict) => return Ok(verdict),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// The kind of the verdict and its minute, if there is one within a day.
    fn verdict(outcome: impl Fn(u64) -> Outcome) -> Option<(Kind, u64)> {
        let policy = Policy { not_found_after: 30 * MINUTE, poison_after: 10 * MINUTE, needs_evidence: true };
        let (start, mut elapsed) = (Instant::now(), Duration::ZERO);
        let mut tries = Tries::new(policy, start);
        while elapsed < 1440 * MINUTE {
            match tries.next(outcome(elapsed.as_secs()), start + elapsed) {
                Next::Again(pause) => elapsed += pause,
                Next::Verdict(verdict) => return Some((verdict.unwrap_err().kind, elapsed.as_secs() / 60)),
            }
        }
        None
    }

    fn failed(kind: ErrorKind, successes: u64) -> Outcome {
        Outcome::Failed(Setback { operation: Operation::Read, error: Error::new(kind, "no"), successes })
    }

    #[test]
    fn only_what_is_the_files_own_fault_is_recorded() {
        assert_eq!(verdict(|_| Outcome::NotFound), Some((Kind::NotFound, 30)));
        assert_eq!(verdict(|_| Outcome::Flawed(Flaw::Corrupt(String::new()))), Some((Kind::Corrupt, 0)));
        assert_eq!(verdict(|_| failed(ErrorKind::Refused, 0)), Some((Kind::Refused, 0)));
        assert_eq!(verdict(|second| failed(ErrorKind::Outage, second)), None);
        assert_eq!(verdict(|_| failed(ErrorKind::Suspect, 7)), None);
        assert_eq!(verdict(|second| failed(ErrorKind::Suspect, second)), Some((Kind::Poison, 10)));
        assert_eq!(verdict(|second| failed(ErrorKind::Suspect, second.saturating_sub(3600))), Some((Kind::Poison, 70)));
    }
}
