//! Pages of origins, and of their visits. The server's list cannot be split, so each range passes over all of it, and
//! takes the origins whose ids lie in it.

use futures::{FutureExt, StreamExt, stream};
use replay_common::Error;
use replay_model::{ByteString, ObjectType, Origin, Value};
use replay_storage::{Page, Range, Stored};

use super::partitions::cannot_list;
use super::reply::{self, key_of};
use super::token::place_of_token;
use super::{CALLS_AT_ONCE, RemoteReader};
use crate::remote::wire::{self, Fields, text};

/// Each costs a call.
const ORIGINS_PER_PAGE_OF_VISITS: usize = 200;
/// A page token below this is taken for PostgreSQL's serial number. Only [`Page::done`] rests on that.
const SERIALS: i64 = 1 << 40;

/// The server's page tokens are all integers.
#[derive(Default)]
struct Position {
    /// `None` at the start, and at the end if there is an `unfinished` origin.
    origins: Option<i64>,
    /// An origin with more visits than fit a page, and where those go on. They come first.
    unfinished: Option<(ByteString, i64)>,
}

impl Position {
    fn text(&self) -> Option<String> {
        let origins = self.origins.map(|token| token.to_string());
        match &self.unfinished {
            Some((url, visits)) => Some(format!("{}.{visits}.{}", origins.unwrap_or_default(), hex::encode(url))),
            None => origins,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let Some((origins, rest)) = text.split_once('.') else {
            return Some(Self { origins: Some(text.parse().ok()?), unfinished: None });
        };
        let (visits, url) = rest.split_once('.')?;
        let unfinished = Some((String::from_utf8(hex::decode(url).ok()?).ok()?.into(), visits.parse().ok()?));
        Some(Self { origins: if origins.is_empty() { None } else { Some(origins.parse().ok()?) }, unfinished })
    }

    fn after(text: Option<&str>) -> Result<Self, Error> {
        text.map_or(Ok(Self::default()), |text| Self::parse(text).ok_or_else(|| Page::bad_position(text)))
    }
}

impl RemoteReader {
    pub(super) async fn scan_origins(&self, range: Range, after: Option<&str>) -> Result<Page, Error> {
        let (urls, origins) = self.list_origins(Position::after(after)?.origins, Page::OBJECTS).await?;
        let origin = |url: ByteString| {
            Origin::from_url(url.clone())
                .map(Into::into)
                .or_else(|error| reply::broken(&vec![("url", text(url))], error))
        };
        let objects = urls.into_iter().filter(|url| lies_in(range, url)).map(origin).collect();
        self.page(objects, Position { origins, unfinished: None }).await
    }

    pub(super) async fn scan_visits(&self, range: Range, after: Option<&str>) -> Result<Page, Error> {
        let Position { origins: start, unfinished } = Position::after(after)?;
        if let Some((url, token)) = unfinished {
            let (visits, more) = self.list_visits(&url, Some(token)).await?;
            return self.page(visits, Position { origins: start, unfinished: more.map(|token| (url, token)) }).await;
        }
        // A page can end only where a list of origins does. So if their visits are too many, fewer origins are listed.
        let mut limit = ORIGINS_PER_PAGE_OF_VISITS;
        'list: loop {
            let (urls, origins) = self.list_origins(start, limit).await?;
            let wanted = Vec::from_iter(urls.iter().enumerate().filter(|(_, url)| lies_in(range, url)));
            let lists = Vec::from_iter(wanted.iter().map(|(_, url)| self.list_visits(url, None).boxed()));
            let mut lists = stream::iter(lists).buffered(CALLS_AT_ONCE);
            let (mut objects, mut unfinished) = (Vec::new(), None);
            for &(index, url) in &wanted {
                let Some((visits, more)) = lists.next().await.transpose()? else { break };
                if limit > 1 && (more.is_some() || objects.len() + visits.len() > Page::OBJECTS) {
                    limit = index.clamp(1, limit - 1);
                    continue 'list;
                }
                objects.extend(visits);
                unfinished = more.map(|token| (url.clone(), token));
            }
            return self.page(objects, Position { origins, unfinished }).await;
        }
    }

    async fn page(&self, objects: Vec<Stored>, next: Position) -> Result<Page, Error> {
        let done = match next.origins {
            None => 1.0,
            Some(serial @ 0..SERIALS) => (serial as f64 / self.last_serial().await? as f64).min(1.0),
            Some(token) => Range::ALL.share_before(place_of_token(token)),
        };
        Ok(Page { objects, next: next.text(), done })
    }

    /// To a sixteenth, by bisection: counting the origins would read them all.
    async fn last_serial(&self) -> Result<u64, Error> {
        if let Some(serial) = self.last_serial.get() {
            return Ok(*serial);
        }
        let (mut reached, mut beyond) = (1, SERIALS);
        while beyond - reached > 1 + reached / 16 {
            let middle = ((reached as f64 * beyond as f64).sqrt() as i64).max(reached + 1);
            match self.list_origins(Some(middle), 0).await?.1 {
                Some(_) => reached = middle,
                None => beyond = middle,
            }
        }
        Ok(*self.last_serial.get_or_init(|| beyond.cast_unsigned()))
    }

    async fn list_origins(&self, start: Option<i64>, limit: usize) -> Result<(Vec<ByteString>, Option<i64>), Error> {
        const ROUTE: &str = "origin/list";
        let page = self.remote.client.call(ROUTE, wire::arguments(paging(start, limit))).await;
        let page = self.judge(page).await?.map_err(cannot_list)?;
        let urls = reply::results(ROUTE, &page)?.iter().map(|origin| origin.field("url").text().map(ByteString::from));
        Ok((urls.collect::<Option<_>>().ok_or_else(|| reply::malformed(ROUTE))?, next_token(ROUTE, &page)?))
    }

    async fn list_visits(&self, url: &ByteString, after: Option<i64>) -> Result<(Vec<Stored>, Option<i64>), Error> {
        const ROUTE: &str = "origin/visit/get";
        let key = vec![("origin", text(url.clone()))];
        let arguments = wire::arguments(key.iter().cloned().chain(paging(after, Page::OBJECTS)));
        let page = match self.judge(self.remote.client.call(ROUTE, arguments).await).await? {
            Ok(page) => page,
            // Cassandra cannot be asked about the empty URL, nor hold a visit of it.
            Err(error) if url.is_empty() && error.to_string().contains("may not be empty") => {
                return Ok((Vec::new(), None));
            }
            Err(error) => return Ok((vec![reply::broken(&key, error)], None)),
        };
        let visit = |found| reply::object(ObjectType::OriginVisit, found, &key_of(found, &["origin", "visit"]));
        Ok((reply::results(ROUTE, &page)?.iter().map(visit).collect(), next_token(ROUTE, &page)?))
    }
}

fn lies_in(range: Range, url: &str) -> bool {
    range.places().contains(&Range::place_of(&Origin::id_of(url)))
}

fn paging(token: Option<i64>, limit: usize) -> [(&'static str, Value); 2] {
    let token = token.map_or(Value::Nil, |token| text(token.to_string()));
    [("page_token", token), ("limit", Value::Int((limit as i64).into()))]
}

fn next_token(route: &str, page: &Value) -> Result<Option<i64>, Error> {
    page.field("next_page_token").text().map(str::parse).transpose().map_err(|_| reply::malformed(route))
}
