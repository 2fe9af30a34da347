//! The takedown register: what the archive has withdrawn, and what people have decided.
//!
//! The [`register`] is a set of [`fact`]s in Redis that only grows. Each is about a [`subject`], whose state follows from
//! its [`history`]. Every process that writes objects does so through a [`gate`], by way of a [`guard`]. Workers add what
//! they see in the journal ([`noting`]) and among the [`notifications`], and take turns at the [`census`] of what is
//! still stored. A removal first writes a [`save_file`].

mod census;
mod config;
mod fact;
mod file_guard;
mod gate;
mod guard;
mod history;
mod inspection;
mod notifications;
mod noting;
mod register;
pub(crate) mod save_file;
mod subject;
mod writes;

pub(crate) use census::{Census, Counts};
pub(crate) use config::TakedownsConfig;
pub(crate) use fact::{Decision, Fact};
pub(crate) use file_guard::FileGuard;
pub(crate) use gate::Gate;
pub(crate) use guard::{Guard, GuardedReporter, owner_of_record};
pub(crate) use history::{History, State};
pub(crate) use inspection::{Finding, Graph, Storages, translate_old_tombstones};
pub(crate) use notifications::Notifications;
pub(crate) use register::{Condition, Register, SERVER, VERSION};
pub(crate) use subject::Subject;
pub(crate) use writes::wait_for_earlier_writes;
