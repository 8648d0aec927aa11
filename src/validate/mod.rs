//! Checks that stand between a file and the process: limits, room for the result, and UTF-8.

mod guard;
mod integers;
pub mod limits;
mod room;
mod text;

pub use guard::PageGuard;
pub use room::{check_room, make_host_room, no_host_room, out_of_memory};
pub use text::{TextChecks, invalid_text};
