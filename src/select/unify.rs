//! Merges dictionaries, and keeps the order of first occurrence.

use arrow_schema::DataType;

use super::concat::concat;
use super::filter::Mask;
use super::gather::{Mode, Selection, gather};
use super::pass::Pass;
use crate::cuda::Span;
use crate::cuda::abi::select::*;
use crate::cuda::abi::{NONE, UnifyJob};
use crate::error::{Result, bail};
use crate::table::{Array, Layout, retyped};

pub struct Unified {
    pub entries: Array,
    /// For the entries of all parts, one after the other. Without them, the codes stay.
    pub new_codes: Option<Span<u64>>,
}

/// Each group has the dictionaries of one column's parts.
pub fn unify(pass: &mut Pass, groups: Vec<Vec<&Array>>) -> Result<Vec<Unified>> {
    let is_shared = |group: &[&Array]| group.iter().all(|part| is_same_memory(part, group[0]));
    let differing: Vec<_> = groups.iter().filter(|group| !is_shared(group)).cloned().collect();
    let mut merged = if differing.is_empty() { Vec::new() } else { merge(pass, &differing)? }.into_iter();
    let unified = groups.iter().map(|group| match is_shared(group) {
        true => Unified { entries: group[0].clone(), new_codes: None },
        false => merged.next().expect("one for each group"),
    });
    Ok(unified.collect())
}

fn is_same_memory(a: &Array, b: &Array) -> bool {
    let addresses = |array: &Array| {
        let mut addresses = vec![array.len];
        array.for_each_buffer(&mut |buffer| addresses.push(buffer.address()));
        addresses
    };
    addresses(a) == addresses(b)
}

fn merge(pass: &mut Pass, groups: &[Vec<&Array>]) -> Result<Vec<Unified>> {
    let joined = concat(pass, groups)?;
    pass.wait()?;
    // Entries are compared as bytes. Those that have none, or may be null, all stay.
    let has_keys = |entries: &&Array| {
        entries.null_count == 0
            && matches!(entries.layout(), Layout::Fixed { .. } | Layout::Strings { .. } | Layout::Views)
    };
    let as_bytes: Vec<_> = (joined.iter().filter(has_keys))
        .map(|entries| match entries.layout() {
            Layout::Fixed { width } => {
                Array { field: retyped(&entries.field, DataType::FixedSizeBinary(width as i32)), ..entries.clone() }
            }
            _ => entries.clone(),
        })
        .collect();
    let requests =
        as_bytes.iter().map(|own| (Some(own), retyped(&own.field, DataType::LargeBinary), Selection::all(own.len)));
    let keys = gather(pass, requests.collect(), Mode::Cast)?;
    let found: Vec<_> = keys.iter().map(|keys| find_firsts(pass, keys)).collect::<Result<_>>()?;
    pass.wait()?;

    let (mut found, mut requests, mut new_codes) = (found.into_iter(), Vec::new(), Vec::new());
    for entries in &joined {
        let (codes, mut selection) = (pass.scratch::<u64>(entries.len)?, Selection::all(entries.len));
        if has_keys(&entries) {
            let ((firsts, mask), places) = (found.next().expect("one for each key"), pass.scratch(entries.len)?);
            selection = mask.list(pass, places)?;
            pass.gather_items(RowList::of_indices(firsts.cast(), 4, entries.len), places.cast(), 8, codes.cast(), 8);
        } else {
            pass.write_ramps(codes.cast(), 8, &[[0, 0]], 1)?;
        }
        requests.push((Some(entries), entries.field.clone(), selection));
        new_codes.push(Some(codes));
    }
    let distinct = gather(pass, requests, Mode::Take)?;
    Ok(distinct.into_iter().zip(new_codes).map(|(entries, new_codes)| Unified { entries, new_codes }).collect())
}

/// For each entry the first that equals it, and a mask of those firsts.
fn find_firsts(pass: &mut Pass, keys: &Array) -> Result<(Span<u32>, Mask)> {
    if keys.len >= u64::from(NONE) {
        bail!(Limit, "the dictionaries have {} entries in all; use fewer rows at a time", keys.len);
    }
    let job = UnifyJob {
        entry_offsets: keys.part(0).cast(),
        entry_bytes: keys.data(),
        table: pass.scratch((2 * keys.len).next_power_of_two())?,
        firsts: pass.scratch(keys.len)?,
        ranks: pass.scratch(keys.len)?,
        byte_ends: pass.scratch(keys.len)?,
        ..Default::default()
    };
    pass.write_ramps(job.table.cast(), 4, &[[0, NONE.into()]], 0)?;
    pass.queue.hash_entries.push((job, keys.len));
    pass.queue.mark_first_entries.push((job, keys.len));
    Ok((job.firsts, Mask::of_nonzero(pass, job.ranks.cast(), 8)?))
}
