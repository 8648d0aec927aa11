//! Joins the pieces of a leaf into whole buffers.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, OffsetBuffer};
use indexmap::IndexSet;

use super::convert::convert;
use super::decode::{DecodedChunk, Piece};
use crate::error::Result;
use crate::format::schema::projection::{Layer, Leaf, Output};
use crate::read::assemble::Decoded;
use crate::read::decode_task::DecodeTask;
use crate::runtime::threads;
use crate::table::{Buffer, HostMemory, code_bytes};

struct Join<'a> {
    task: &'a DecodeTask,
    chunks: &'a [DecodedChunk<'a>],
    /// Each piece comes with the index of its chunk.
    pieces: Vec<(usize, &'a Piece)>,
    parallel: bool,
}

/// The nodes of the leaf's layers.
pub fn join(task: &DecodeTask, leaf: &Leaf, chunks: &[DecodedChunk], parallel: bool) -> Result<Vec<Decoded>> {
    if leaf.is_only_nulls() {
        return Ok(vec![Decoded { len: task.num_rows, ..Decoded::default() }]);
    }
    let pieces =
        chunks.iter().enumerate().flat_map(|(index, chunk)| chunk.pieces.iter().map(move |piece| (index, piece)));
    let join = Join { task, chunks, pieces: pieces.collect(), parallel };
    let mut nodes = leaf.layers.iter().map(|layer| join.layer(layer)).collect::<Result<Vec<_>>>()?;
    let own = nodes.last_mut().unwrap();
    own.buffers = match leaf.output {
        Output::Null => Vec::new(),
        Output::Boolean => vec![join.bits(leaf.max_repetition, |piece| Some(piece.values.as_boolean().values()))],
        Output::Fixed { conversion, width, parameter } => {
            let width = width as usize;
            vec![join.fill(
                |piece| piece.values.len() * width,
                0,
                |index, to| {
                    let (chunk, piece) = join.pieces[index];
                    convert(piece, conversion, parameter, width, to)
                        .map_err(|error| chunks[chunk].chunk.locate(None, error))
                },
            )?]
        }
        Output::Strings { offset_bytes } => join.strings(offset_bytes)?,
        Output::Views => join.views()?,
        Output::Dictionary => {
            let (codes, dictionary) = join.dictionary(leaf)?;
            own.dictionary = Some(dictionary.into());
            vec![codes]
        }
    };
    Ok(nodes)
}

/// Stores integers of one, two, four or eight bytes.
pub fn store(to: &mut [u8], width: u32, values: impl Iterator<Item = u64>) {
    fn store_as<const WIDTH: usize>(to: &mut [u8], values: impl Iterator<Item = u64>) {
        let items = to.as_chunks_mut::<WIDTH>().0.iter_mut();
        items.zip(values).for_each(|(to, value)| *to = *value.to_le_bytes().first_chunk().unwrap());
    }
    match width {
        1 => store_as::<1>(to, values),
        2 => store_as::<2>(to, values),
        4 => store_as::<4>(to, values),
        _ => store_as::<8>(to, values),
    }
}

/// The sum of the sizes before each one, and then of all.
fn starts(sizes: impl Iterator<Item = usize>) -> Vec<u64> {
    let mut starts = vec![0];
    sizes.for_each(|size| starts.push(starts.last().unwrap() + size as u64));
    starts
}

impl<'a> Join<'a> {
    /// Has `write` fill each piece's share of a new buffer, after `zeros` bytes at its front.
    fn fill(
        &self,
        size: impl Fn(&Piece) -> usize,
        zeros: usize,
        write: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<Buffer> {
        let sizes = || self.pieces.iter().map(|(_, piece)| size(piece));
        let mut memory = HostMemory::new((zeros + sizes().sum::<usize>()) as u64)?;
        let mut rest = &mut memory.bytes()[zeros..];
        let shares = sizes().map(|size| rest.split_off_mut(..size).unwrap()).enumerate();
        threads::map(shares.collect(), self.parallel, |(index, share)| write(index, share))?;
        Ok(memory.finish())
    }

    /// A piece without bits has all of them set.
    fn bits(&self, depth: u8, of_piece: impl Fn(&Piece) -> Option<&BooleanBuffer>) -> Buffer {
        let lens = || self.pieces.iter().map(|(_, piece)| piece.num_slots[depth as usize]);
        let mut bits = BooleanBufferBuilder::new(lens().sum());
        for ((_, piece), len) in self.pieces.iter().zip(lens()) {
            match of_piece(piece) {
                Some(own) => bits.append_buffer(own),
                None => bits.append_n(len, true),
            }
        }
        Buffer::Host(bits.finish().into_inner())
    }

    fn offsets(&self, least_width: u32, of_piece: impl Fn(&Piece) -> &OffsetBuffer<i64> + Sync) -> Result<Buffer> {
        let starts = starts(self.pieces.iter().map(|(_, piece)| of_piece(piece).last() as usize));
        let width = self.task.offset_bytes(least_width, *starts.last().unwrap());
        self.fill(
            |piece| (of_piece(piece).len() - 1) * width as usize,
            width as usize,
            |index, to| {
                store(to, width, of_piece(self.pieces[index].1)[1..].iter().map(|&end| starts[index] + end as u64));
                Ok(())
            },
        )
    }

    fn layer(&self, layer: &Layer) -> Result<Decoded> {
        let depth = layer.depth as usize;
        let len = self.pieces.iter().map(|(_, piece)| piece.num_slots[depth] as u64).sum();
        let mut node = Decoded { len, ..Decoded::default() };
        if let Some(level) = layer.valid_level.map(usize::from) {
            let nulls = self.pieces.iter().filter_map(|(_, piece)| piece.nulls[level].as_ref());
            node.null_count = nulls.map(|nulls| nulls.null_count() as u64).sum();
            let validity = || self.bits(layer.depth, |piece| piece.nulls[level].as_ref().map(|nulls| nulls.inner()));
            node.validity = (node.null_count > 0).then(validity);
        }
        if let Some(least_width) = layer.offset_bytes {
            node.buffers.push(self.offsets(least_width, |piece| &piece.offsets[depth])?);
        }
        Ok(node)
    }

    fn strings(&self, least_width: u32) -> Result<Vec<Buffer>> {
        let offsets = self.offsets(least_width, |piece| piece.values.as_binary::<i64>().offsets())?;
        let size = |piece: &Piece| piece.values.as_binary::<i64>().offsets().last() as usize;
        let data = self.fill(size, 0, |index, to| {
            to.copy_from_slice(&self.pieces[index].1.values.as_binary::<i64>().values()[..to.len()]);
            Ok(())
        })?;
        Ok(vec![offsets, data])
    }

    /// The views keep pointing into the pages, some of which several pieces share.
    fn views(&self) -> Result<Vec<Buffer>> {
        let (mut known, mut data) = (IndexSet::new(), Vec::new());
        let mut number = |buffer: &arrow_buffer::Buffer| {
            let (number, is_new) = known.insert_full((buffer.as_ptr(), buffer.len()));
            data.extend(is_new.then(|| Buffer::Host(buffer.clone())));
            number as u32
        };
        let of_pieces = self.pieces.iter().map(|(_, piece)| piece.values.as_binary_view().data_buffers());
        let numbers: Vec<Vec<_>> = of_pieces.map(|buffers| buffers.iter().map(&mut number).collect()).collect();
        let views = self.fill(
            |piece| piece.values.len() * 16,
            0,
            |index, to| {
                let views = self.pieces[index].1.values.as_binary_view().views();
                for (to, view) in bytemuck::cast_slice_mut(to).iter_mut().zip(views) {
                    let [size, prefix, buffer, offset]: [u32; 4] = bytemuck::cast(*view);
                    *to = [size, prefix, if size > 12 { numbers[index][buffer as usize] } else { buffer }, offset];
                }
                Ok(())
            },
        )?;
        Ok([views].into_iter().chain(data).collect())
    }

    fn dictionary(&self, leaf: &Leaf) -> Result<(Buffer, Decoded)> {
        let mut entries = IndexSet::<&'a [u8]>::new();
        let mut code = |entry| entries.insert_full(entry).0 as u64;
        // The codes of each chunk's dictionary page, and of each piece that has strings in place of indices.
        let (mut of_chunks, mut of_pieces): (Vec<Vec<_>>, Vec<Vec<_>>) = Default::default();
        for chunk in self.chunks {
            of_chunks.push(chunk.entries.iter().map(|entry| code(entry)).collect());
            for piece in &chunk.pieces {
                let is_null = |index| piece.value_nulls().is_some_and(|nulls| nulls.is_null(index));
                let strings = piece.values.as_binary_opt::<i64>().into_iter().flat_map(|strings| {
                    (0..strings.len()).map(|index| (!is_null(index)).then(|| strings.value(index)))
                });
                of_pieces.push(strings.map(|string| string.map_or(0, &mut code)).collect());
            }
        }

        let width = code_bytes(leaf.index_type(), entries.len() as u64);
        let codes = self.fill(
            |piece| piece.values.len() * width as usize,
            0,
            |index, to| {
                let (chunk, piece) = self.pieces[index];
                let code = |&index: &i32| of_chunks[chunk].get(index as usize).copied().unwrap_or(0);
                match piece.values.as_primitive_opt::<Int32Type>() {
                    Some(indices) => store(to, width, indices.values().iter().map(code)),
                    None => store(to, width, of_pieces[index].iter().copied()),
                }
                Ok(())
            },
        )?;
        let starts = starts(entries.iter().map(|entry| entry.len()));
        let width = self.task.offset_bytes(4, *starts.last().unwrap());
        let mut offsets = HostMemory::new(starts.len() as u64 * u64::from(width))?;
        store(offsets.bytes(), width, starts.into_iter());
        let len = entries.len() as u64;
        let data = Buffer::Host(entries.into_iter().collect::<Vec<_>>().concat().into());
        Ok((codes, Decoded { len, buffers: vec![offsets.finish(), data], ..Decoded::default() }))
    }
}
