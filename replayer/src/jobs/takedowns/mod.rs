//! `replay takedowns`, and the [`upkeep`] that workers do for it.

mod choice;
pub(crate) mod export;
mod files;
pub(crate) mod keep;
pub(crate) mod list;
pub(crate) mod remove;
pub(crate) mod restore;
pub(crate) mod scan;
mod setup;
mod storages;
pub(crate) mod upkeep;

pub(crate) use choice::Wanted;
