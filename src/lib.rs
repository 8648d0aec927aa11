//! warpquet reads Parquet on NVIDIA GPUs. `docs/architecture.md` follows the data through these modules.

// The Rust tests do not link Python, so they leave out the module that uses everything else.
#![cfg_attr(test, allow(dead_code, unused_imports))]

mod cpu;
mod cuda;
mod engine;
mod error;
mod profile;
#[cfg(not(test))]
mod python;
mod read;
mod scan;
mod source;
mod table;
mod threads;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
