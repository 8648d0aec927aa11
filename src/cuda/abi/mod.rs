//! What the host and the kernels share. cbindgen turns each file, such as `encode.rs`, into `abi/encode.h`.

#![allow(dead_code, reason = "only kernels use some of these")]

pub mod compress;
pub mod compute;
pub mod encode;
pub mod flat;
pub mod measure;
mod read;
pub mod split;

pub use read::*;
