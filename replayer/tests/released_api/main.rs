//! The public items of each release, named as an outside program would. A change that breaks one fails to compile here.
//!
//! Lines are only ever added.

// The signatures are spelled out on purpose, and are checked without being called.
#![allow(clippy::type_complexity, dead_code)]

/// A struct with exactly these fields.
macro_rules! fields {
    ($name:path { $($field:ident: $type:ty),* $(,)? }) => {
        let _ = |$($field: $type),*| { use $name as It; It { $($field),* } };
    };
}

/// An enum with exactly these variants.
macro_rules! variants {
    ($name:ty { $($variant:ident $(($type:ty))?),* $(,)? }) => {{
        type It = $name;
        $($(let _: fn($type) -> It = It::$variant;)?)*
        let _ = |it: It| match it { $(It::$variant { .. } => {})* };
    }};
}

/// Types that implement these traits, and may be sent and shared between threads.
macro_rules! implement {
    ([$($bounds:tt)*] $($type:ty),* $(,)?) => {{
        fn holds<T: Send + Sync + $($bounds)*>() {}
        $(holds::<$type>();)*
    }};
}

mod backends;
mod model;

const _: fn() -> std::process::ExitCode = replay::main;
