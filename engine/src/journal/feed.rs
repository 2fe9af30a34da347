//! A journal outside any group: it passes on what a reader sends, as fast as the engine asks.

use async_trait::async_trait;
use replay_common::{Error, ErrorKind};
use tokio::sync::mpsc;

use super::{Event, Journal, Request};

pub struct Feed {
    events: mpsc::Receiver<Event>,
    /// Whether to pass on the next event. True at first, as [`Event::Assigned`] is not asked for.
    wanted: bool,
    closed: bool,
}

impl Feed {
    /// The reader sends [`Event::Assigned`] first, and [`Event::Ended`] last.
    pub fn new() -> (mpsc::Sender<Event>, Self) {
        let (sender, events) = mpsc::channel(1);
        (sender, Self { events, wanted: true, closed: false })
    }
}

#[async_trait]
impl Journal for Feed {
    fn request(&mut self, request: Request) {
        match request {
            Request::Read => self.wanted = true,
            Request::Close => self.closed = true,
            Request::Commit(commits) => {
                for (lease, offset) in commits {
                    lease.part().inspect(|part| part.commit(offset));
                }
            }
            Request::Hold(_) | Request::Released => {}
        }
    }

    async fn next(&mut self) -> Event {
        if self.closed {
            return Event::Closed;
        }
        if !self.wanted {
            return std::future::pending().await;
        }
        let gone = || Event::Failed(Error::new(ErrorKind::Setup, "the journal's reader stopped unexpectedly"));
        let event = self.events.recv().await.unwrap_or_else(gone);
        self.wanted = matches!(event, Event::Assigned(_) | Event::Ends(_));
        event
    }
}
