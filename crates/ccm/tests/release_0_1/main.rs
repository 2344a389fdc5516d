//! A program that uses every public item of `metes-api` and `metes-ccm` as release 0.1 (commit de4fcd9) had them.
//!
//! **This folder is frozen.** A program written against a release keeps working in every later one. If this one stops
//! compiling or fails, the change has broken that promise: fix the crate, and never edit these files.
//!
//! For a later release, copy the folder to `release_X_Y`, where Cargo finds it by itself, and add what is new to the
//! copy. This command lists a crate's items and trait impls in `target/doc`:
//!
//! ```text
//! RUSTC_BOOTSTRAP=1 cargo rustdoc -p metes-ccm --lib -- -Z unstable-options --output-format json
//! ```
//!
//! The program shares the workspace's dependencies, so it does not notice a new major version of one that the API
//! exposes, such as `kube`.

#![allow(deprecated, reason = "a deprecated item still works")]
#![allow(clippy::type_complexity, reason = "signatures are spelled out in full")]

use std::marker::PhantomData;

/// Names the type of a value in a way that allows no coercion.
fn type_of<T>(_: T) -> PhantomData<T> {
    PhantomData
}

/// Holds each of the types to all of the bounds.
macro_rules! implement {
    ($($type:ty),+: $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

/// Holds functions to their signatures. A generic one needs a wrapper with the same bounds instead.
macro_rules! signatures {
    ($($function:path: $signature:ty;)+) => {
        $(const _: $signature = $function;)+
    };
}

/// Holds a struct's public fields to their types. Without a closing `..`, the struct may have no other field.
macro_rules! fields {
    ($name:ident { $($field:ident: $type:ty),+ $(,)? }) => {
        const _: fn($name) = |$name { $($field),+ }| {
            $(let _: std::marker::PhantomData<$type> = crate::type_of($field);)+
        };
    };
    ($name:ident { $($field:ident: $type:ty,)+ .. }) => {
        const _: fn($name) = |$name { $($field,)+ .. }| {
            $(let _: std::marker::PhantomData<$type> = crate::type_of($field);)+
        };
    };
}

/// Holds an enum to exactly these variants. Their order counts too, since `as` and a derived `Ord` show it.
macro_rules! variants {
    ($name:ident: $($variant:ident),+ $(,)?) => {
        const _: fn($name) = |value| match value {
            $($name::$variant => (),)+
        };
        const _: () = {
            enum Released {
                $($variant,)+
            }
            $(assert!($name::$variant as isize == Released::$variant as isize);)+
        };
    };
}

/// Stands for all the stable auto traits, which a private field can take away unnoticed.
trait Auto: Send + Sync + Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + 'static {}

impl<T: Send + Sync + Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe + 'static> Auto for T {}

mod api;
mod ccm;
