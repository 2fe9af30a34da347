//! `cls: tenacious`: how many unexpected failures a worker tolerates.

use std::num::NonZeroU64;
use std::sync::Arc;

use replay_common::Error;
use replay_common::settings::{ConfigError, Section};

use crate::{LayerFactory, Storage, Tenacity};

pub(crate) struct Config(Tenacity);

impl LayerFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        // How often to try follows from the kind of error.
        keys.optional::<u64>("retries")?;
        let mut limit = keys.section("error_rate_limit")?;
        let default = Tenacity::default();
        let errors = limit.optional("errors")?.unwrap_or(default.errors);
        let window_size = limit.optional("window_size")?.map_or(default.window_size, NonZeroU64::get);
        let too_small = limit.error("window_size", "must be larger than `errors`");
        limit.finish()?;
        if window_size <= errors {
            return Err(too_small);
        }
        Ok(Self(Tenacity { errors, window_size }))
    }

    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        Ok(inner)
    }

    fn suits_fill(&self) -> bool {
        true
    }

    fn tenacity(&self) -> Option<Tenacity> {
        Some(self.0)
    }
}
