//! What most layers share: they change `add`, and pass the other calls on.

use async_trait::async_trait;
use replay_common::{Error, ErrorKind};
use replay_model::Reference;

use crate::batch::picked;
use crate::{Access, Entry, Refusal, Storage};

/// A step in front of another storage. Whatever implements this is a [`Storage`].
#[async_trait]
pub trait Layer: Send + Sync {
    /// The next layer, or the backend.
    fn inner(&self) -> &dyn Storage;

    /// Stands in for [`Storage::add`]. The refusals may come in any order.
    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error>;

    /// The objects that this layer would keep from the backend, so that `verify` does not call them missing.
    async fn refusals(&self, _batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        Ok(Vec::new())
    }

    /// Checks what the layer itself needs.
    async fn check_layer(&self, _access: Access) -> Result<(), Error> {
        Ok(())
    }

    /// The layer's own part of [`Storage::check_servers_of`].
    fn check_layer_for(&self, _object: &Entry) -> Result<(), Error> {
        Ok(())
    }

    /// Adds the objects at `indexes` to the inner storage. Refusals name places in the whole batch.
    async fn pass_on(&self, batch: &[Entry], indexes: &[usize]) -> Result<Vec<Refusal>, Error> {
        if indexes.is_empty() {
            return Ok(Vec::new());
        }
        let refusals = self.inner().add(&picked(batch, indexes)).await?;
        Ok(refusals.into_iter().map(|refusal| Refusal { index: indexes[refusal.index], ..refusal }).collect())
    }

    /// Adds all objects but those that the layer has refused.
    async fn pass_on_others(&self, batch: &[Entry], mut refusals: Vec<Refusal>) -> Result<Vec<Refusal>, Error> {
        let mut is_refused = vec![false; batch.len()];
        refusals.iter().for_each(|refusal| is_refused[refusal.index] = true);
        let others: Vec<usize> = (0..batch.len()).filter(|&index| !is_refused[index]).collect();
        refusals.extend(self.pass_on(batch, &others).await?);
        Ok(refusals)
    }
}

#[async_trait]
impl<T: Layer> Storage for T {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let mut refusals = self.intercept(batch).await?;
        refusals.sort_by_key(|refusal| refusal.index);
        Ok(refusals)
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        self.inner().missing(batch).await
    }

    async fn to_add(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        self.inner().to_add(batch).await
    }

    async fn screen(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        // The inner storage first: if it fails, the call is repeated, and a layer may log what it refuses.
        let below = self.inner().screen(batch).await?;
        Ok([self.refusals(batch).await?, below].concat())
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        self.inner().add_references(edges).await
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        // An outage of the one must not hide what the operator has to mend in the other.
        let needs_operator = |outcome: &Result<(), Error>| matches!(outcome, Err(it) if it.kind() == ErrorKind::Setup);
        let below = self.inner().check(access).await;
        if needs_operator(&below) {
            return below;
        }
        let own = self.check_layer(access).await;
        if needs_operator(&own) { own } else { below.and(own) }
    }

    async fn check_servers_of(&self, object: &Entry) -> Result<(), Error> {
        self.check_layer_for(object)?;
        self.inner().check_servers_of(object).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Noop;

    struct Failing(ErrorKind, Box<dyn Storage>);

    #[async_trait]
    impl Layer for Failing {
        fn inner(&self) -> &dyn Storage {
            &*self.1
        }

        async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
            self.1.add(batch).await
        }

        async fn check_layer(&self, _: Access) -> Result<(), Error> {
            Err(Error::new(self.0, "failed"))
        }
    }

    #[tokio::test]
    async fn an_outage_of_one_step_hides_no_mistake_in_another() {
        for (outer, inner) in [(ErrorKind::Setup, ErrorKind::Outage), (ErrorKind::Outage, ErrorKind::Setup)] {
            let storage = Failing(outer, Box::new(Failing(inner, Box::new(Noop))));
            assert_eq!(storage.check(Access::Write).await.unwrap_err().kind(), ErrorKind::Setup);
        }
    }
}
