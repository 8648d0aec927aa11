//! As `kernels/compute/extents.cu`.

use arrow_array::builder::make_view;

use super::*;
use crate::cuda::abi::PrefixSumJob;
use crate::cuda::abi::compute::*;

pub unsafe fn find_extents(job: &ExtentsJob, range: Range, words: &Words) {
    for (tile, rows) in tiles(range) {
        let mut total = 0;
        let mut longest = 0;
        for ((start, end), row) in write(job.starts, &rows, 1).iter_mut().zip(write(job.ends, &rows, 1)).zip(rows) {
            let (first, size) = job.rows.source_item(job.validity, row).map_or((0, 0), |source| job.extents.at(source));
            total += size;
            *start = first;
            *end = total;
            longest = size.max(longest);
        }
        write(job.tile_sums, &(tile..tile + 1), 1)[0] = total;
        add_to_word(words, job.word, total);
        raise_word(words, job.word + 1, longest);
    }
}

pub unsafe fn prefix_sum_tiles(job: &PrefixSumJob, _: Range, _: &Words) {
    let (last, counts) = write(job.counts, &(0..job.counts.len), 1).split_last_mut().unwrap();
    *last = counts.iter_mut().fold(0, |total, count| total + std::mem::replace(count, total));
}

pub unsafe fn place_extents(job: &PlaceExtentsJob, range: Range, _: &Words) {
    let ends = read(job.ends);
    for row in range {
        let in_tile = if row % TILE > 0 { ends[row as usize - 1] } else { 0 };
        store(job.offsets, row, job.width, read(job.tile_sums)[(row / TILE) as usize] + in_tile);
        if job.sizes.len > 0 && row < job.ends.len {
            store(job.sizes, row, job.width, ends[row as usize] - in_tile);
        }
    }
}

pub unsafe fn copy_extents(job: &CopyExtentsJob, units: Range, _: &Words) {
    let range = units.start * job.unit_bytes..job.to.len.min(units.end * job.unit_bytes);
    let scale = if job.item_bytes == 0 { 8 } else { job.item_bytes };
    let mut row = match job.width {
        4 => read(job.offsets.cast::<u32>()).partition_point(|&offset| u64::from(offset) * scale <= range.start),
        _ => read(job.offsets.cast::<u64>()).partition_point(|&offset| offset * scale <= range.start),
    } as u64;
    let mut done = range.start;
    let offset = |row| load(job.offsets, row, job.width) * scale;
    while done < range.end {
        let from = read(job.starts)[row as usize - 1] * scale + done - offset(row - 1);
        let end = offset(row);
        let to = write(job.to, &(done..end.min(range.end)), 1);
        if job.item_bytes == 0 {
            to.as_chunks_mut().0.iter_mut().zip(from / 8..).for_each(|(to, index)| *to = index.to_le_bytes());
        } else {
            to.copy_from_slice(read(job.from.slice(from, to.len() as u64)));
        }
        done = end;
        row += 1;
    }
}

pub unsafe fn make_views(job: &MakeViewsJob, range: Range, _: &Words) {
    let bounds = read(job.offsets)[range.start as usize..].windows(2);
    for (view, bounds) in write(job.views, &range, 4).as_chunks_mut::<4>().0.iter_mut().zip(bounds) {
        let text = &read(job.data)[bounds[0] as usize..bounds[1] as usize];
        let buffer = bounds[0] >> VIEW_BUFFER_BITS;
        let offset = bounds[0] % (1 << VIEW_BUFFER_BITS);
        *view = bytemuck::cast(make_view(text, buffer as u32, offset as u32));
    }
}
