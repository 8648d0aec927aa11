//! warpquet reads Parquet on NVIDIA GPUs. `docs/architecture.md` follows the data through these modules.

// The Rust tests do not link Python, so they leave out the module that uses everything else.
#![cfg_attr(test, allow(dead_code, unused_imports))]

mod assemble;
mod compress;
mod cpu;
mod cuda;
mod encode;
mod engine;
mod error;
mod host_room;
mod mapping;
mod profile;
mod progress;
#[cfg(not(test))]
mod python;
mod read;
mod scan;
mod select;
mod source;
mod table;
mod threads;
mod uncached;
mod validate;
mod write;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
