//! `cls: http`: files under a URL, such as the archive's public bucket. It is only read.

use std::sync::Arc;

use async_trait::async_trait;
use replay_common::settings::{ConfigError, Section};
use replay_common::{Error, ErrorKind};
use replay_storage::Access;
use replay_storage::objstorage::{Chunks, Compression, FileId, Layout, ObjStorage, ObjStorageFactory, Payload};
use reqwest::{Method, Response, StatusCode};

use super::replies::{body_of, failure_of};
use super::web_page::is_web_page;
use crate::http::{self, FIX_THE_URL, HttpClient, in_transport};

pub(crate) struct Config {
    server: http::Config,
    layout: Layout,
}

impl ObjStorageFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        // Trying again is always on.
        keys.ignore(&["retry", "batch_timeout", "batch_max_connections", "batch_max_connections_per_host"]);
        Ok(Self {
            server: http::Config::from_keys(keys)?.keeping_all_connections(),
            layout: Layout::read(keys, Compression::None)?,
        })
    }

    fn describe(&self) -> String {
        format!("{}, {}", self.server, self.layout)
    }

    fn open(&self) -> Result<Arc<dyn ObjStorage>, Error> {
        Ok(Arc::new(Http { client: HttpClient::new(&self.server)?, layout: self.layout }))
    }

    fn is_read_only(&self) -> bool {
        true
    }
}

struct Http {
    client: HttpClient,
    layout: Layout,
}

impl Http {
    /// `None` if the server lacks it.
    async fn find(&self, method: Method, id: &FileId) -> Result<Option<Response>, Error> {
        let found = self.ask(method, id).await?;
        // A file may be a web page too.
        if found.as_ref().is_some_and(|response| is_web_page(response.headers())) {
            self.check_reading().await?;
        }
        Ok(found)
    }

    /// Asks about a file that nobody has. Any answer will do, even a refusal, but not that it is there.
    async fn check_reading(&self) -> Result<(), Error> {
        match self.ask(Method::HEAD, &FileId::nobodys()).await {
            Ok(Some(_)) => {
                let problem = format!("{} answers 200 even for a file that does not exist", self.client.url());
                Err(Error::new(ErrorKind::Outage, problem).with_remedy(FIX_THE_URL))
            }
            Err(error) if matches!(error.kind(), ErrorKind::Outage | ErrorKind::Setup) => Err(error),
            _ => Ok(()),
        }
    }

    async fn ask(&self, method: Method, id: &FileId) -> Result<Option<Response>, Error> {
        let name = &id.hex(self.layout.primary_hash)?;
        let place = |error: Error| error.context(format!("{method} {}{name}", self.client.url()));
        let response = self.client.request(method.clone(), name).send().await.map_err(in_transport).map_err(place)?;
        match response.status() {
            StatusCode::OK => Ok(Some(response)),
            StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
            _ => Err(place(failure_of(&response))),
        }
    }
}

fn read_only() -> Error {
    Error::setup("`cls: http` can only be read", "Name another object storage.")
}

#[async_trait]
impl ObjStorage for Http {
    fn compression(&self) -> Compression {
        self.layout.compression
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        if access == Access::Write { Err(read_only()) } else { self.check_reading().await }
    }

    async fn contains(&self, id: &FileId) -> Result<bool, Error> {
        Ok(self.find(Method::HEAD, id).await?.is_some())
    }

    async fn read(&self, id: &FileId) -> Result<Option<Chunks>, Error> {
        Ok(self.find(Method::GET, id).await?.map(body_of))
    }

    async fn write(&self, _: &FileId, _: Payload, _: bool) -> Result<(), Error> {
        Err(read_only())
    }

    async fn delete(&self, _: &FileId) -> Result<(), Error> {
        Err(read_only())
    }
}
