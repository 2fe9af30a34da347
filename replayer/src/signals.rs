//! What the operating system asks of a long-running command.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A token that SIGTERM or SIGINT cancels. A further SIGINT ends the process at once, which loses nothing.
pub(crate) fn stop_token() -> io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let token = CancellationToken::new();
    let stop = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => if stop.is_cancelled() {
                    tracing::warn!("stopping at once; what is not committed will be read again");
                    std::process::exit(0);
                }
            }
            tracing::info!("stopping: finishing the writes under way");
            stop.cancel();
        }
    });
    Ok(token)
}

/// Returns at SIGTERM or SIGINT, for a command that has nothing to finish.
pub(crate) async fn stopped() -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        result = tokio::signal::ctrl_c() => result,
    }
}

/// Calls `reload` at each SIGHUP. If it fails, the settings in force stay.
pub(crate) fn on_hangup(mut reload: impl FnMut() -> anyhow::Result<()> + Send + 'static) -> io::Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            if let Err(error) = reload() {
                tracing::error!("the config was not read again, and the old settings stay: {error:#}");
            }
        }
    });
    Ok(())
}
