//! Takes a link's schemas along with its topics: through a proxy while both clusters run, then by export and import.
//! Ids are never rewritten, as every record carries one.

mod apicurio;
mod archive;
mod batches;
mod catalog;
mod http;
mod import;
mod jobs;
mod listing;
mod plan;
mod proxy;
mod reading;
mod registry;
mod subjects;

use catalog::Catalog;
pub use jobs::{check, export, import, serve};
pub use plan::Plan;
use registry::Client;
use subjects::Subjects;
