//! What every call needs of the host: threads, progress, profiling and memory.

pub mod engine;
pub mod host_room;
pub mod mapping;
pub mod panics;
pub mod per_process;
pub mod profile;
pub mod progress;
pub mod serial_queues;
pub mod threads;
pub mod traffic;
pub mod uncached;
