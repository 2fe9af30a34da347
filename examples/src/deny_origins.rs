//! `cls: deny_origins`: refuses the origins whose URL starts with one of `prefixes`, with their visits and statuses.

use std::sync::Arc;

use replay_storage::settings::{ConfigError, Section};
use replay_storage::{Entry, Error, Layer, LayerFactory, Reason, Refusal, Storage, async_trait};

pub(crate) struct Config {
    prefixes: Vec<String>,
}

impl LayerFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self { prefixes: keys.required("prefixes")? })
    }

    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(DenyOrigins { prefixes: self.prefixes.clone(), inner }))
    }
}

struct DenyOrigins {
    prefixes: Vec<String>,
    inner: Arc<dyn Storage>,
}

#[async_trait]
impl Layer for DenyOrigins {
    fn inner(&self) -> &dyn Storage {
        &*self.inner
    }

    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        self.pass_on_others(batch, self.refusals(batch).await?).await
    }

    async fn refusals(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let refusal = |(index, object): (usize, &Entry)| {
            let url = object.origin_url()?;
            let prefix = self.prefixes.iter().find(|prefix| url.starts_with(*prefix))?;
            Some(Refusal::new(index, Reason::BlockedOrigin, format!("origins under {prefix} are denied")))
        };
        Ok(batch.iter().enumerate().filter_map(refusal).collect())
    }
}
