//! What is told of each request, for metrics.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Lookup,
    Read,
    Write,
}

impl Operation {
    pub(crate) const ALL: [Self; 3] = [Self::Lookup, Self::Read, Self::Write];

    pub fn name(self) -> &'static str {
        match self {
            Self::Lookup => "lookup",
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

/// Its calls never block.
pub trait Observer: Send + Sync {
    /// Of a request to the section's `member`, counted from 0. `found` is `None` if it failed.
    fn requested(&self, member: usize, operation: Operation, took: Duration, found: Option<bool>);
}
