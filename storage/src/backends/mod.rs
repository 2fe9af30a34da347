//! The backends that need no server and no file.

mod memory;
mod noop;

pub use memory::Memory;
pub use noop::Noop;
