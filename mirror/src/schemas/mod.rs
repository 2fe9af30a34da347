//! Takes a link's schemas along with its topics: through a proxy while both clusters run, then by export and import.
//! Ids are never rewritten, as every record carries one.

mod archive;
mod catalog;
mod http;
mod import;
mod jobs;
mod plan;
mod proxy;
mod registry;
mod subjects;

use catalog::Catalog;
pub use jobs::{check, export, import, serve};
pub use plan::Plan;
use registry::Client;
use subjects::Subjects;
