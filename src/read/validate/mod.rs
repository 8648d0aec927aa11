//! Checks that stand between a file and the process: what pages claim, room for the result, and UTF-8.

mod guard;
mod room;
mod text;

pub use guard::PageGuard;
pub use room::{check_device_room, check_host_room};
pub use text::{TextChecks, invalid_text, is_text};
