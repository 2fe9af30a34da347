//! The one place that names this crate's factories.

use replay_storage::Registry;

/// Every backend and layer of `replay-storage`, and those of this crate whose features are on.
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
    let registry = registry.with_objstorage_left_out("azure", "azure").with_objstorage_left_out("s3", "s3");
    #[cfg(feature = "azure")]
    let registry = registry.with_objstorage::<crate::objstorage::cloud::azure::Config>("azure");
    #[cfg(feature = "s3")]
    let registry = registry.with_objstorage::<crate::objstorage::cloud::s3::Config>("s3");
    registry
}
