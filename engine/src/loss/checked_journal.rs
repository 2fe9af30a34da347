//! A journal that lets go of its partitions only after a last look at what was stored from them, so that their last
//! commits can note a loss.

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::journal::{Event, Journal, Request};

type StartCheck<'a> = Box<dyn Fn() -> BoxFuture<'static, ()> + Send + 'a>;

pub(super) struct CheckedJournal<'a> {
    inner: &'a mut dyn Journal,
    start_check: StartCheck<'a>,
    /// With the requests that wait for it.
    check: Option<(BoxFuture<'static, ()>, Vec<Request>)>,
}

impl<'a> CheckedJournal<'a> {
    pub(super) fn new(inner: &'a mut dyn Journal, start_check: StartCheck<'a>) -> Self {
        Self { inner, start_check, check: None }
    }
}

#[async_trait]
impl Journal for CheckedJournal<'_> {
    fn request(&mut self, request: Request) {
        if matches!(request, Request::Released | Request::Close) {
            let mut waiting = self.check.take().map(|(_, waiting)| waiting).unwrap_or_default();
            waiting.push(request);
            self.check = Some(((self.start_check)(), waiting));
        } else {
            self.inner.request(request);
        }
    }

    async fn next(&mut self) -> Event {
        if let Some((check, waiting)) = &mut self.check {
            check.await;
            waiting.drain(..).for_each(|request| self.inner.request(request));
            self.check = None;
        }
        self.inner.next().await
    }
}
