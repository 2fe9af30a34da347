//! How far a run is: a bar per row on a terminal, elsewhere one line now and then.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use replay_common::{Counts, Headline, Tally, text};
use tokio::time::{Instant, sleep};

const LINE_INTERVAL: Duration = Duration::from_secs(10);
const BAR_INTERVAL: Duration = Duration::from_millis(500);
/// Rates are averages over about this long.
const RATE_WINDOW: Duration = Duration::from_secs(10);

/// Hidden unless standard error is a terminal. The log writes through it, so that lines and bars do not mix.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// For printing to standard output, which may be the same terminal.
pub(crate) fn above_bars<T>(print: impl FnOnce() -> T) -> T {
    BARS.suspend(print)
}

pub(super) fn hide() {
    BARS.clear().ok();
    BARS.set_draw_target(ProgressDrawTarget::hidden());
}

pub(super) async fn show(tally: Arc<Tally>) {
    let on_terminal = !BARS.is_hidden();
    let mut history = VecDeque::from([(Instant::now(), BTreeMap::new())]);
    let mut bars = BTreeMap::new();
    // The echo of Ctrl-C moves the cursor a line down, which leaves the top line behind. So that one is blank.
    let margin = BARS.add(ProgressBar::hidden().with_style(style(" ")));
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
            match tally.headline() {
                Some(headline) => draw_headline(&margin, headline),
                None => margin.tick(),
            }
            for (name, counts) in &rows {
                let place = 1 + bars.range(..name.clone()).count();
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

fn draw_headline(margin: &ProgressBar, Headline { text, done }: Headline) {
    margin.set_style(style(" \n{bar:22.cyan/blue} {wide_msg}"));
    margin.set_length(1000);
    margin.set_position((1000.0 * done) as u64);
    margin.set_message(text);
}

fn new_bar(name: &str) -> ProgressBar {
    ProgressBar::hidden().with_prefix(text::terminal_safe(name).into_owned())
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar())
}

fn draw(bar: &ProgressBar, counts: &Counts, rate: f64) {
    let so_far = format!("{:>13} {:>7}/s", text::count(counts.handled()), text::count(rate as u64));
    // Without a known end, as in a stream file, there is nothing for a bar to show.
    let Some(lag) = counts.lag else {
        bar.set_style(style("{prefix:22!} {msg}"));
        return bar.set_message(so_far);
    };
    bar.set_style(style("{prefix:22!} {wide_bar:.cyan/blue} {msg}"));
    bar.set_length(counts.handled() + lag);
    bar.set_position(counts.handled());
    let (left, lag) = (text::time_left(lag, rate).unwrap_or_default(), format!("lag {}", text::count(lag)));
    bar.set_message(format!("{so_far} {lag:>18} {left:>4}"));
}

fn line(tally: &Tally, total: &Counts, rate: f64) -> String {
    let (done, failed) = (text::count(total.done), text::count(total.failed));
    let mut parts = vec![format!("{done} {} ({}/s), {failed} failed", tally.words.done, text::count(rate as u64))];
    if let Some(headline) = tally.headline() {
        parts.push(headline.text);
    } else if let Some(lag) = total.lag {
        parts.push(format!("lag {}", text::count(lag)));
        parts.extend(text::time_left(lag, rate).map(|left| format!("{left} left")));
    }
    parts.extend(tally.outages.ongoing().into_iter().map(|server| format!("waiting for {server}")));
    parts.join(", ")
}
