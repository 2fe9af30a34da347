//! `replay takedowns`, and the [`upkeep`] that workers do for it.

mod choice;
pub(crate) mod export;
mod files;
mod holder;
pub(crate) mod keep;
pub(crate) mod list;
pub(crate) mod remove;
pub(crate) mod restore;
pub(crate) mod scan;
mod setup;
pub(crate) mod upkeep;

pub(crate) use choice::Wanted;
