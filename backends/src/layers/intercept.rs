//! What most layers share: they change `add`, and pass the other calls on.

use async_trait::async_trait;
use replay_model::Reference;

use crate::batch::{picked, placed};
use crate::{Access, Entry, Error, Refusal, Storage};

#[async_trait]
pub(crate) trait Intercept: Send + Sync {
    fn inner(&self) -> &dyn Storage;

    /// Stands in for [`Storage::add`]. The refusals may come in any order.
    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error>;

    /// The layer's own part of [`Storage::screen`].
    fn refusals(&self, _: &[Entry]) -> Vec<Refusal> {
        Vec::new()
    }

    /// Checks what the layer itself needs.
    async fn check_layer(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }

    /// The layer's own part of [`Storage::check_servers_of`].
    fn check_layer_for(&self, _: &Entry) -> Result<(), Error> {
        Ok(())
    }

    /// Adds the objects at `indexes` to the inner storage. Refusals name places in the whole batch.
    async fn pass_on(&self, batch: &[Entry], indexes: &[usize]) -> Result<Vec<Refusal>, Error> {
        if indexes.is_empty() {
            return Ok(Vec::new());
        }
        Ok(placed(self.inner().add(&picked(batch, indexes)).await?, indexes))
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
impl<T: Intercept> Storage for T {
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
        Ok([self.refusals(batch), self.inner().screen(batch).await?].concat())
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        self.inner().add_references(edges).await
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        self.inner().check(access).await?;
        self.check_layer(access).await
    }

    async fn check_servers_of(&self, object: &Entry) -> Result<(), Error> {
        self.check_layer_for(object)?;
        self.inner().check_servers_of(object).await
    }
}
