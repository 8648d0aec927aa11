//! The CPU engine: the `parquet` crate decodes the chunks on all cores, and their pieces are then joined.

mod convert;
mod decode;
mod finisher;
mod join;
mod pages;

use crate::error::Result;
use crate::profile::Phases;
use crate::scan::{Chunk, Counts, Scan};
use crate::table::{self, Array};
use crate::threads;

pub fn read(scan: &Scan, chunks: &[Chunk], counts: &Counts, phases: &Phases) -> Result<Vec<Array>> {
    // Below this much work, waking the threads costs more than they save.
    const PARALLEL_FROM: u64 = 256 << 10;
    let sizes = chunks.iter().map(|chunk| chunk.uncompressed_bytes + chunk.num_levels);
    let parallel = sizes.fold(0, u64::saturating_add) >= PARALLEL_FROM;

    crate::validate::check_room(chunks, None)?;
    let decode = |chunk| decode::decode(chunk, scan, counts);
    let decoded = phases.run("decode", || threads::map(chunks.iter().collect(), parallel, decode))?;
    let mut by_leaf: Vec<_> = scan.layout.leaves.iter().map(|leaf| (leaf, Vec::new())).collect();
    for (chunk, decoded) in chunks.iter().zip(decoded) {
        by_leaf[chunk.leaf_index].1.push(decoded);
    }
    phases.run("finish", || {
        let joined = threads::map(by_leaf, parallel, |(leaf, chunks)| join::join(scan, leaf, &chunks, parallel))?;
        table::assemble(scan, joined, &finisher::OnHost)
    })
}
