//! How far a group or a link is, seen from outside it.

mod failures;
mod fill;
mod gather;
mod links;
mod report;
mod storage;
mod takedowns;

pub(crate) use fill::FillReport;
pub(crate) use gather::Gatherer;
pub(crate) use links::{LinkReport, LinkState, Links};
pub(crate) use report::{Failures, History, Progress, Report};
