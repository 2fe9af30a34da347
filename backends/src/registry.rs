//! The one place that names this crate's factories.

use replay_storage::Registry;

use crate::objstorage;

/// Every backend, layer and object storage of `replay-storage`, and those of this crate whose features are on.
pub fn registry() -> Registry {
    let features = ["blocking", "postgresql", "cassandra", "remote", "sqlite"];
    let registry = features.into_iter().fold(Registry::new(), Registry::with_feature_left_out);
    #[cfg(feature = "blocking")]
    let registry = registry.with_layer::<crate::blocking::Config>("blocking");
    #[cfg(feature = "journal_writer")]
    let registry = registry.with_backend_key::<crate::journal_writer::Config>("journal_writer");
    #[cfg(feature = "postgresql")]
    let registry = registry.with_backend::<crate::postgresql::Config>("postgresql");
    let registry = registry.with_alias("local", "postgresql");
    #[cfg(feature = "cassandra")]
    let registry = registry.with_backend::<crate::cassandra::Config>("cassandra");
    #[cfg(feature = "remote")]
    let registry = registry.with_backend::<crate::remote::Config>("remote");
    #[cfg(feature = "sqlite")]
    let registry = registry.with_backend::<crate::sqlite::Config>("sqlite");
    with_objstorages(registry)
}

fn with_objstorages(registry: Registry) -> Registry {
    let registry = registry
        .with_objstorage::<objstorage::pathslicing::Config>("pathslicing")
        .with_objstorage_left_out("http", "remote")
        .with_objstorage_left_out("remote", "remote")
        .with_objstorage_left_out("azure", "azure")
        .with_objstorage_left_out("s3", "s3");
    #[cfg(feature = "azure")]
    let registry = registry.with_objstorage::<objstorage::cloud::azure::Config>("azure");
    #[cfg(feature = "s3")]
    let registry = registry.with_objstorage::<objstorage::cloud::s3::Config>("s3");
    #[cfg(feature = "remote")]
    let registry = registry
        .with_objstorage::<objstorage::http::Config>("http")
        .with_objstorage::<objstorage::remote::Config>("remote");
    registry
}
