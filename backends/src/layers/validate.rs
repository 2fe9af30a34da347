//! `validate`: refuses directories, revisions, releases and snapshots whose id is wrong.

use std::sync::Arc;

use async_trait::async_trait;
use replay_model::Object;

use super::intercept::Intercept;
use crate::{Entry, Error, Reason, Refusal, Storage};

/// A wrong id may be of any length.
const SHOWN_ID_BYTES: usize = 32;

pub(crate) struct Validate(Arc<dyn Storage>);

impl Validate {
    pub(crate) fn new(inner: Arc<dyn Storage>) -> Self {
        Self(inner)
    }
}

#[async_trait]
impl Intercept for Validate {
    fn inner(&self) -> &dyn Storage {
        &*self.0
    }

    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        self.pass_on_others(batch, self.refusals(batch)).await
    }

    fn refusals(&self, batch: &[Entry]) -> Vec<Refusal> {
        let refusal = |(index, entry): (usize, &Entry)| Some(Refusal::new(index, Reason::Unacceptable, fault(entry)?));
        batch.iter().enumerate().filter_map(refusal).collect()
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
