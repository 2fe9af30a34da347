//! The one retry loop, in its async and its blocking form.
//!
//! A policy is a function from the latest error to the pause before the next attempt, or to `None` to give up.

use std::time::Duration;

/// Repeats `call` until it succeeds, or `policy` gives up on its error.
pub async fn retry<T, E, F>(mut policy: impl FnMut(&E) -> Option<Duration>, mut call: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    loop {
        let pause = match call().await {
            Ok(value) => return Ok(value),
            Err(error) => policy(&error).ok_or(error)?,
        };
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
    }
}

/// As [`retry`], on a thread that may block.
pub fn retry_blocking<T, E>(
    mut policy: impl FnMut(&E) -> Option<Duration>,
    mut call: impl FnMut() -> Result<T, E>,
) -> Result<T, E> {
    loop {
        match call() {
            Ok(value) => return Ok(value),
            Err(error) => std::thread::sleep(policy(&error).ok_or(error)?),
        }
    }
}

/// A policy that tries again without a pause, up to `times` times, after the errors that `applies` accepts.
pub fn at_once<E>(times: usize, applies: impl Fn(&E) -> bool) -> impl FnMut(&E) -> Option<Duration> {
    let mut pauses = std::iter::repeat_n(Duration::ZERO, times);
    move |error| pauses.next().filter(|_| applies(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn both_forms_end_with_a_success_or_the_error_that_the_policy_gives_up_on() {
        let policy = || at_once(2, |error: &char| *error == 'a');
        for (script, expected) in [("aa.", Ok(())), ("aaa.", Err('a')), ("ab.", Err('b'))] {
            let attempts = || {
                let mut outcomes = script.chars().map(|it| if it == '.' { Ok(()) } else { Err(it) });
                move || outcomes.next().unwrap()
            };
            assert_eq!(retry_blocking(policy(), attempts()), expected, "{script}");
            let mut attempt = attempts();
            assert_eq!(retry(policy(), || std::future::ready(attempt())).await, expected, "{script}");
        }
    }
}
