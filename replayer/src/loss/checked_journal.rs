//! A journal that lets go of its partitions only after a last look at what was stored from them, so that their last
//! commits can note a loss.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Watch;
use crate::journal::{Event, Journal, Request};

pub(super) struct CheckedJournal<'a> {
    inner: &'a mut dyn Journal,
    watch: Arc<Watch>,
    /// With the requests that wait for it.
    check: Option<(BoxFuture<'static, ()>, Vec<Request>)>,
}

impl<'a> CheckedJournal<'a> {
    pub(super) fn new(inner: &'a mut dyn Journal, watch: Arc<Watch>) -> Self {
        Self { inner, watch, check: None }
    }
}

#[async_trait]
impl Journal for CheckedJournal<'_> {
    fn request(&mut self, request: Request) {
        if matches!(request, Request::Released | Request::Close) {
            let mut waiting = self.check.take().map(|(_, waiting)| waiting).unwrap_or_default();
            waiting.push(request);
            self.check = Some((self.watch.clone().before_letting_go().boxed(), waiting));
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
