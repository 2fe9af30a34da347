//! `cls: tenacious`: how many unexpected failures a worker tolerates.

use std::num::NonZeroU64;

use crate::settings::{ConfigError, Section};

/// A worker stops once more than `errors` of its last `window_size` objects failed unexpectedly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenacity {
    pub errors: u64,
    pub window_size: u64,
}

impl Default for Tenacity {
    fn default() -> Self {
        Self { errors: 10, window_size: 1000 }
    }
}

impl Tenacity {
    pub(crate) fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        // How often to try follows from the kind of error.
        keys.optional::<u64>("retries")?;
        let mut limit = keys.section("error_rate_limit")?;
        let default = Self::default();
        let errors = limit.optional("errors")?.unwrap_or(default.errors);
        let window_size = limit.optional("window_size")?.map_or(default.window_size, NonZeroU64::get);
        let too_small = limit.error("window_size", "must be larger than `errors`");
        limit.finish()?;
        if window_size <= errors {
            return Err(too_small);
        }
        Ok(Self { errors, window_size })
    }
}
