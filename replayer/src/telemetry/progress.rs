//! How far a run is: a bar per row on a terminal, elsewhere one line now and then.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::time::{Instant, sleep};

use super::tally::{Counts, Tally};
use super::text;

const LINE_INTERVAL: Duration = Duration::from_secs(10);
const BAR_INTERVAL: Duration = Duration::from_millis(500);
/// Rates are averages over about this long.
const RATE_WINDOW: Duration = Duration::from_secs(10);

/// Hidden unless standard error is a terminal. The log writes through it, so that lines and bars do not mix.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub(super) fn hide() {
    BARS.clear().ok();
    BARS.set_draw_target(ProgressDrawTarget::hidden());
}

pub(super) async fn show(tally: Arc<Tally>) {
    let on_terminal = !BARS.is_hidden();
    let mut history = VecDeque::from([(Instant::now(), BTreeMap::new())]);
    let mut bars = BTreeMap::new();
    loop {
        sleep(if on_terminal { BAR_INTERVAL } else { LINE_INTERVAL }).await;
        let (now, rows) = (Instant::now(), tally.rows());
        while history.get(1).is_some_and(|(then, _)| now - *then >= RATE_WINDOW) {
            history.pop_front();
        }
        let (then, earlier) = &history[0];
        let rate = |counts: &Counts, earlier: &Counts| {
            (counts.handled() - earlier.handled()) as f64 / (now - *then).as_secs_f64()
        };
        if on_terminal {
            for (name, counts) in &rows {
                let place = bars.range(..name.clone()).count();
                let bar = bars.entry(name.clone()).or_insert_with(|| BARS.insert(place, new_bar(name)));
                draw(bar, counts, rate(counts, &earlier.get(name).copied().unwrap_or_default()));
            }
        } else {
            let total = Counts::sum(rows.values());
            tracing::info!("{}", line(&tally, &total, rate(&total, &Counts::sum(earlier.values()))));
        }
        history.push_back((now, rows));
    }
}

fn new_bar(name: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:22!} {wide_bar:.cyan/blue} {msg}")
        .unwrap_or(ProgressStyle::default_bar());
    ProgressBar::hidden().with_style(style).with_prefix(text::harmless(name).into_owned())
}

fn draw(bar: &ProgressBar, counts: &Counts, rate: f64) {
    let lag = counts.lag.map_or_else(String::new, |lag| format!("lag {}", text::count(lag)));
    let left = counts.lag.and_then(|lag| text::time_left(lag, rate)).unwrap_or_default();
    // A bar of no length is full, which is right for a log that was read to its end and wrong for an unknown one.
    bar.set_length(counts.lag.map_or(u64::MAX, |lag| counts.handled() + lag));
    bar.set_position(counts.handled());
    bar.set_message(format!(
        "{:>11} {:>7}/s {lag:>17} {left:>4}",
        text::count(counts.handled()),
        text::count(rate as u64)
    ));
}

fn line(tally: &Tally, total: &Counts, rate: f64) -> String {
    let (done, failed) = (text::count(total.done), text::count(total.failed));
    let mut parts = vec![format!("{done} {} ({}/s), {failed} failed", tally.words.done, text::count(rate as u64))];
    parts.extend(total.lag.map(|lag| format!("lag {}", text::count(lag))));
    parts.extend(total.lag.and_then(|lag| text::time_left(lag, rate)).map(|left| format!("{left} left")));
    parts.extend(tally.outages.ongoing().into_iter().map(|server| format!("waiting for {server}")));
    parts.join(", ")
}
