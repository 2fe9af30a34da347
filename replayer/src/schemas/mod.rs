//! Takes a link's schemas along with its topics: through a proxy while both clusters run, then by export and import.
//! Ids are never rewritten, as every record carries one.

pub(crate) mod archive;
mod catalog;
mod http;
pub(crate) mod import;
mod plan;
pub(crate) mod proxy;
mod registry;
mod subjects;

pub(crate) use catalog::Catalog;
pub(crate) use plan::Plan;
pub(crate) use registry::Client;
pub(crate) use subjects::Subjects;
