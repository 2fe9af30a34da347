//! How a decision's objects are given.

use std::path::PathBuf;

use clap::Args;

use crate::jobs::takedowns::Wanted;

#[derive(Args)]
pub(super) struct Names {
    /// SWHIDs, origins' URLs, or identifiers of removals
    #[arg(value_name = "SWHID|URL|REMOVAL", required_unless_present = "files")]
    names: Vec<String>,

    /// A file with one of those a line, or - for standard input (repeats)
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl From<Names> for Wanted {
    fn from(Names { names, files }: Names) -> Self {
        Self { names, files }
    }
}
