//! `validate`: refuses directories, revisions, releases and snapshots whose id is wrong.

use std::sync::Arc;

use async_trait::async_trait;
use replay_common::Error;
use replay_common::settings::{ConfigError, Section};
use replay_model::Object;

use crate::{Entry, Layer, LayerFactory, Reason, Refusal, Storage};

/// A wrong id may be of any length.
const SHOWN_ID_BYTES: usize = 32;

pub(crate) struct Config;

impl LayerFactory for Config {
    fn read(_: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self)
    }

    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(Validate(inner)))
    }

    fn suits_fill(&self) -> bool {
        true
    }
}

pub(super) struct Validate(pub(super) Arc<dyn Storage>);

#[async_trait]
impl Layer for Validate {
    fn inner(&self) -> &dyn Storage {
        &*self.0
    }

    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        self.pass_on_others(batch, self.refusals(batch).await?).await
    }

    async fn refusals(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let refusal = |(index, entry): (usize, &Entry)| Some(Refusal::new(index, Reason::Unacceptable, fault(entry)?));
        Ok(batch.iter().enumerate().filter_map(refusal).collect())
    }
}

fn fault(object: &Object) -> Option<String> {
    if !matches!(object, Object::Directory(_) | Object::Revision(_) | Object::Release(_) | Object::Snapshot(_)) {
        return None;
    }
    let stated = object.id()?;
    let fault = match object.computed_id().transpose()? {
        Err(error) => error.to_string(),
        Ok(computed) if computed == stated[..] => return None,
        Ok(_) if object.is_anonymised() => {
            "it is anonymised, so its id cannot match; read the privileged topics, or remove this layer".to_owned()
        }
        Ok(computed) => {
            let stated = hex::encode(&stated[..stated.len().min(SHOWN_ID_BYTES)]);
            format!("its id is {stated}, and should be {}", hex::encode(computed))
        }
    };
    Some(format!("refused by `validate`: {fault}"))
}
