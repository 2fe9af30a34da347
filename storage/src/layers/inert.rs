//! Steps of `swh storage replay` that are accepted, and have nothing to do here.

use std::sync::Arc;

use replay_common::Error;
use replay_common::settings::{ConfigError, Section};

use crate::{LayerFactory, Storage};

/// `cls: retry`. [`Retrying`](crate::Retrying) does that whatever the config says.
pub(crate) type Retry = Inert<false>;
/// `cls: masking`, which only hides objects from readers.
pub(crate) type Masking = Inert<true>;

pub(crate) struct Inert<const HAS_DATABASE: bool>;

impl<const HAS_DATABASE: bool> LayerFactory for Inert<HAS_DATABASE> {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        if HAS_DATABASE {
            keys.ignore(&["db", "masking_db", "min_pool_conns", "max_pool_conns"]);
        }
        Ok(Self)
    }

    fn describe(&self) -> String {
        "no effect".to_owned()
    }

    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        Ok(inner)
    }

    fn suits_fill(&self) -> bool {
        true
    }
}
