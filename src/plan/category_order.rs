//! Takes the mark "ordered" from a dictionary field whose column chunks do not agree on the order.
//!
//! A read merges dictionaries in the order of first occurrence. That is the true order, whichever chunks it meets
//! first, only if each dictionary is the beginning of the longest.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::FieldRef;
use bytes::Bytes;
use parking_lot::Mutex;

use super::dataset::Dataset;
use super::merge::{AlikeFiles, Stored};
use crate::error::Result;
use crate::format::chunk::Chunk;
use crate::format::chunk_contents::dictionary_page;
use crate::format::schema::projection::{Leaf, Projection, Shape};
use crate::io;
use crate::table::{child_fields, has_order, with_child_fields};

/// The column number and the path of a leaf, in each group of files.
type LeafPaths = Vec<(usize, String)>;

/// By the paths of a field's leaves, the first file that disagrees. Every scan of a dataset shares it.
#[derive(Default)]
pub struct Disagreements(Mutex<HashMap<LeafPaths, Option<String>>>);

/// The field with the marks that are true. `disagreeing` gets the name of a file for which one was taken away.
pub fn checked(
    dataset: &Dataset,
    field: &FieldRef,
    stored: &[Stored],
    disagreeing: &mut Option<String>,
) -> Result<FieldRef> {
    let data_type = field.data_type();
    if field.dict_is_ordered() == Some(true) {
        let stored: Vec<_> =
            stored.iter().copied().filter(|(_, node)| node.field.dict_is_ordered().is_some()).collect();
        let mut is_ordered = stored.iter().all(|(_, node)| node.field.dict_is_ordered() == Some(true));
        if is_ordered && let Some(file) = first_to_disagree(dataset, &stored)? {
            *disagreeing = Some(file);
            is_ordered = false;
        }
        return Ok(Arc::new((**field).clone().with_dict_is_ordered(is_ordered)));
    }
    if !has_order(field) {
        return Ok(field.clone());
    }
    let mut children = child_fields(data_type);
    for child in &mut children {
        let below = stored.iter().filter_map(|&(files, node)| match &node.shape {
            Shape::List { element, .. } => Some((files, &**element)),
            Shape::Struct(nodes) => Some((files, nodes.iter().find(|own| own.field.name() == child.name())?)),
            Shape::Leaf(_) | Shape::Absent => None,
        });
        *child = checked(dataset, child, &below.collect::<Vec<_>>(), disagreeing)?;
    }
    Ok(Arc::new((**field).clone().with_data_type(with_child_fields(data_type, children.into_iter()))))
}

fn first_to_disagree(dataset: &Dataset, stored: &[Stored]) -> Result<Option<String>> {
    let leaves: Vec<_> = stored.iter().map(|&(files, node)| (files, Projection::of_leaf(node))).collect();
    let key: Vec<_> = leaves.iter().map(|(_, only)| (only.leaves[0].column, only.leaves[0].path.clone())).collect();
    if let Some(known) = dataset.category_orders.0.lock().get(&key) {
        return Ok(known.clone());
    }
    let chunks: Vec<_> = leaves.iter().flat_map(|(files, only)| dictionary_pages(files, &only.leaves[0])).collect();
    let file = if chunks.len() > 1 { compare(dataset, &chunks)? } else { None };
    dataset.category_orders.0.lock().insert(key, file.clone());
    Ok(file)
}

/// The chunks that begin with a dictionary, and where it ends. A read reports those that cannot be opened.
fn dictionary_pages<'a>(files: &AlikeFiles<'a>, leaf: &'a Leaf) -> Vec<(Chunk<'a>, u64)> {
    let mut pages = Vec::new();
    for file in files.files.iter().filter(|file| file.has_wanted_rows()) {
        for row_group in 0..file.footer.row_groups.len() {
            let Ok(chunk) = Chunk::new(file, row_group, 0, leaf) else { continue };
            let end = file.footer.chunk(row_group, leaf.column).data_offset as u64;
            if chunk.start < end && end < chunk.end {
                pages.push((chunk, end));
            }
        }
    }
    pages
}

fn compare(dataset: &Dataset, pages: &[(Chunk, u64)]) -> Result<Option<String>> {
    const READ_AT_ONCE: usize = 512;
    let mut longest = Bytes::new();
    for pages in pages.chunks(READ_AT_ONCE) {
        let ranges: Vec<_> = pages.iter().map(|(chunk, end)| (chunk.source, chunk.start..*end)).collect();
        for ((chunk, _), front) in pages.iter().zip(io::read_ranges(&ranges)?) {
            dataset.pages.count_read(chunk.source, front.len() as u64);
            let Ok(Some((_, entries))) = dictionary_page(chunk, &front, false, u32::MAX) else { continue };
            if entries.starts_with(&longest) {
                longest = entries;
            } else if !longest.starts_with(&entries) {
                return Ok(Some(chunk.source.name().into()));
            }
        }
    }
    Ok(None)
}
