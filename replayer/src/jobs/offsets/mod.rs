//! Reads and moves a group's commits from outside it. Every call blocks.
//!
//! A job that would move the group returns a [`Change`], which its caller shows before it is committed.

mod backup;
mod change;
mod file;
mod from_storm;
mod losses;
mod reset;

pub(crate) use backup::{export, import, save};
pub(crate) use change::Change;
pub(super) use change::commit;
pub(crate) use from_storm::from_storm;
pub(crate) use losses::{Loss, Losses};
pub(crate) use reset::{Place, reset, reset_to_storage};
