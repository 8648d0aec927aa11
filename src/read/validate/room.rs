//! Refuses a result that cannot fit, from the footers alone.

use super::guard::held_bits;
use crate::cuda::Device;
use crate::error::{Result, out_of_memory};
use crate::format::chunk::Chunk;
use crate::runtime::host_room::make_host_room;

/// Whether the host can hold what the footers say that the chunks need at least.
pub fn check_host_room(chunks: &[Chunk]) -> Result<()> {
    let needed = chunks.iter().map(|chunk| chunk.num_levels.saturating_mul(held_bits(chunk.leaf)) / 8);
    make_host_room(needed.fold(0, u64::saturating_add))
}

pub fn check_device_room(needed: u64, device: &Device) -> Result<()> {
    let Device { ordinal, total_bytes, .. } = device;
    if needed > *total_bytes {
        return Err(out_of_memory(format_args!(
            "cuda:{ordinal} has no room for {needed} bytes, as it has {total_bytes} in all"
        )));
    }
    Ok(())
}
