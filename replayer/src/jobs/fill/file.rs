//! A stream file as the journal of a fill.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use replay_common::{Error, Usage};
use replay_engine::journal::{Event, Feed, Item, Journal, Request, stream};
use replay_model::ObjectType;

use super::bookmark::{Bookmark, LogMark};
use super::source::{Expired, Plan, Source, type_names};
use crate::jobs::blocking;

const HASHED_BYTES: u64 = 1 << 20;

pub(super) struct FileSource {
    path: PathBuf,
    types: Vec<ObjectType>,
    identity: String,
}

impl FileSource {
    pub(super) fn open(path: &Path, types: &[ObjectType]) -> anyhow::Result<Self> {
        if path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_file()) {
            let why = "a fill reads its journal again after a failure, so `path` must be a file, and not a pipe";
            return Err(Usage(why.into()).into());
        }
        let file = describe(path).map_err(|error| {
            let remedy = "Check its path; a relative one starts at the current directory.";
            Error::setup(format!("cannot open the stream file {}: {error}", path.display()), remedy)
        })?;
        Ok(Self { path: path.to_owned(), types: types.to_vec(), identity: format!("{} of {file}", type_names(types)) })
    }
}

/// Without its path, as the file may be moved.
fn describe(path: &Path) -> io::Result<String> {
    let (file, mut start) = (File::open(path)?, Vec::new());
    let size = file.metadata()?.len();
    file.take(HASHED_BYTES).read_to_end(&mut start)?;
    Ok(format!("a file of {size} bytes whose start hashes to {}", hex::encode(&openssl::sha::sha256(&start)[..8])))
}

#[async_trait]
impl Source for FileSource {
    fn identity(&self) -> &str {
        &self.identity
    }

    /// Reads the whole file, and so refuses one that is damaged.
    async fn plan(&self, _: bool) -> anyhow::Result<Plan> {
        let (mut feed, mut counts, mut end) = (stream::open(&self.path, &self.types)?, [0; ObjectType::ALL.len()], 0);
        loop {
            feed.request(Request::Read);
            match feed.next().await {
                Event::Items(items) => {
                    for item in items {
                        if let Item::Message(message) = item {
                            counts[message.object_type as usize] += 1;
                            end = message.offset + 1;
                        }
                    }
                }
                Event::Ended(Ok(())) => break,
                Event::Ended(Err(error)) | Event::Failed(error) => {
                    return Err(error.with_remedy("Nothing was stored. Get a whole copy of the stream file.").into());
                }
                _ => {}
            }
        }
        Ok(Plan { logs: vec![LogMark::of_file(end)], messages: ObjectType::ALL.into_iter().zip(counts).collect() })
    }

    async fn read(&self, bookmark: &mut Bookmark) -> anyhow::Result<(Feed, Expired)> {
        let (path, types, position) =
            (self.path.clone(), self.types.clone(), bookmark.logs.first().map(|it| it.position));
        let feed = blocking(move || Ok(stream::open_at(&path, &types, position.unwrap_or(0))?)).await?;
        Ok((feed, Box::new(Vec::new)))
    }

    async fn commit(&self, _: &Bookmark) -> anyhow::Result<()> {
        Ok(())
    }
}
