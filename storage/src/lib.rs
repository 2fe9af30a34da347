//! What a backend or a layer of `replay` implements.
//!
//! - A **backend** is a [`Storage`], and a [`BackendFactory`] that reads its keys from the config and opens it.
//!   It may also offer a [`Reader`], which gives its objects back, and a [`Remover`], which deletes some.
//! - A **layer** stands in front of another storage. It is a [`Layer`], and a [`LayerFactory`].
//! - An **object storage** holds the bytes of files: see [`objstorage`].
//! - A [`Registry`] gives each factory the name that a config uses for it as `cls`.
//! - A [`Pipeline`] is a config's `storage` section, as read with a registry.
//! - [`Retrying`] is always outermost. It does all the waiting, so a backend only classifies its [`Error`]s.
//!
//! With the feature `behaviour`, the module of that name has the tests that every storage must pass.
//!
//! ```
//! use std::sync::Arc;
//!
//! use replay_storage::settings::{ConfigError, Node, Section, Setting};
//! use replay_storage::{BackendFactory, Error, Memory, Pipeline, Registry, Storage};
//!
//! struct Scratch {
//!     label: String,
//! }
//!
//! impl BackendFactory for Scratch {
//!     fn read(keys: &mut Section) -> Result<Self, ConfigError> {
//!         Ok(Self { label: keys.required("label")? })
//!     }
//!
//!     fn describe(&self) -> String {
//!         self.label.clone()
//!     }
//!
//!     fn open(&self) -> Result<Arc<dyn Storage>, Error> {
//!         Ok(Arc::new(Memory::default()))
//!     }
//!
//!     fn is_durable(&self) -> bool {
//!         false
//!     }
//! }
//!
//! let registry = Registry::new().with_backend::<Scratch>("scratch");
//! let section = Node::parse("{cls: filter, storage: {cls: scratch, label: first try}}")?;
//! let pipeline = Pipeline::read(Setting::new("storage", section), &registry)?;
//! assert_eq!(pipeline.describe(), ["filter", "scratch: first try"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod backends;
mod batch;
#[cfg(any(test, feature = "behaviour"))]
pub mod behaviour;
mod check;
mod class;
mod factory;
#[doc(hidden)]
pub mod fill;
mod implied;
mod layer;
mod layers;
pub mod objstorage;
mod pipeline;
mod reader;
mod registry;
mod remover;
mod retry;
mod storage;

pub use async_trait::async_trait;
pub use backends::{Memory, Noop};
pub use batch::CheckedBatch;
pub use check::{Check, WRITABLE, check_file};
pub use class::read_class;
pub use factory::{BackendFactory, LayerFactory, Tenacity};
pub use implied::implied_by;
pub use layer::Layer;
pub use pipeline::Pipeline;
pub use reader::{Ability, BrokenRow, Page, Range, Reader, Stored};
pub use registry::Registry;
pub use remover::{Holdings, Remover, Target};
pub use replay_common::{Error, ErrorKind, Outages, settings};
pub use replay_model as model;
pub use retry::{Deadlines, Retrying, RetryingReader};
pub use storage::{Access, Entry, Reason, Refusal, Storage};
