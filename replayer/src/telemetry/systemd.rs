//! Notifications for a `Type=notify` unit. Outside systemd they do nothing.

use std::sync::Arc;

use replay_common::Tally;
use sd_notify::NotifyState;

pub(crate) fn ready() {
    notify(NotifyState::Ready);
}

pub(super) fn stopping() {
    notify(NotifyState::Stopping);
}

/// Also while idle and during an outage, which a restart would not mend. Only a stuck loop starves it.
pub(super) async fn feed_watchdog(tally: Arc<Tally>) {
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    loop {
        if tally.is_alive() {
            notify(NotifyState::Watchdog);
        }
        tokio::time::sleep(period / 3).await;
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}
