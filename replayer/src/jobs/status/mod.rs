//! How far a group or a link is, seen from outside it.

mod failures;
mod gather;
mod links;
mod report;
mod storage;

pub(crate) use gather::Gatherer;
pub(crate) use links::{LinkReport, Links};
pub(crate) use report::{Failures, History, Progress, Report};
