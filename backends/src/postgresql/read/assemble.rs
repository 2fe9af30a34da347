//! Makes objects of their own rows, and fetches the other rows that they need.

use replay_storage::{Page, Stored};

use super::layouts::{Layout, Source};
use super::links::{self, LINK_BYTES, Links};
use super::record::{Flaw, Record};
use super::shared::Shared;
use super::view::View;
use crate::postgresql::client::Failure;

/// The size of shared rows is known only once they are fetched. So a page goes by rounds of about this many.
const SHARED_IN_ROUND: usize = 8192;

/// The objects of as many of the first records as fill a page, and at least of one.
pub(super) async fn page(view: &mut View<'_>, layout: &Layout, records: &[Record]) -> Result<Vec<Stored>, Failure> {
    let links = links::for_page(view, layout.table, records).await?;
    let pointers = layout.pointers();
    let (mut shared, mut objects, mut bytes) = (Shared::default(), Vec::with_capacity(links.len()), 0);
    while objects.len() < links.len() && bytes < Page::BYTES {
        let (mut end, mut named) = (objects.len(), 0);
        while end < links.len() && named < SHARED_IN_ROUND {
            pointers.follow(&records[end], &links[end], |table, id| {
                shared.want(table, id);
                named += 1;
            });
            end += 1;
        }
        shared.fetch(view).await?;
        // What is fetched is used, within reason.
        while objects.len() < end && bytes < 2 * Page::BYTES {
            let (record, links) = (&records[objects.len()], &links[objects.len()]);
            bytes += record.size() + links.len() * LINK_BYTES;
            pointers.follow(record, links, |table, id| bytes += shared.size(table, id));
            objects.push(layout.object(&Source { record, links, shared: &shared }));
        }
    }
    Ok(objects)
}

/// The object of each record, unless its row or its links exceed its allowance of bytes.
pub(super) async fn each(
    view: &mut View<'_>,
    layout: &Layout,
    records: &[Record],
    allowances: &[usize],
) -> Result<Vec<Stored>, Failure> {
    let links = links::within(view, layout.table, records, allowances).await?;
    let fits = |index: usize| layout.is_whole(&records[index]) && links[index].len() * LINK_BYTES <= allowances[index];
    let (pointers, mut shared, none) = (layout.pointers(), Shared::default(), Links::new());
    for (index, record) in records.iter().enumerate() {
        pointers.follow(record, if fits(index) { &links[index] } else { &none }, |table, id| shared.want(table, id));
    }
    shared.fetch(view).await?;
    let object = |index: usize| {
        let source = Source { record: &records[index], links: &links[index], shared: &shared };
        match fits(index) {
            true => layout.object(&source),
            false => Err(layout.broken(&source, Flaw::new("object", "it is far larger than the one asked for"))),
        }
    };
    Ok((0..records.len()).map(object).collect())
}

/// For a record of which only the key can be read.
pub(super) fn unread(layout: &Layout, record: &Record, problem: &str) -> Stored {
    Err(layout
        .broken(&Source { record, links: &Links::new(), shared: &Shared::default() }, Flaw::new("object", problem)))
}
