//! A backend and a layer for `replay`. `docs/writing-a-backend.md` explains them.

mod deny_origins;
mod files;
mod folder;

use replay_storage::Registry;

/// Adds `cls: folder` and `cls: deny_origins`.
pub fn register(registry: Registry) -> Registry {
    registry.with_backend::<folder::Folder>("folder").with_layer::<deny_origins::Config>("deny_origins")
}
