//! The kernels that read.

use super::{DECOMPRESSORS, SMALL_DECOMPRESSORS, WARPS, blocks};
use crate::cuda::abi::flat::*;
use crate::cuda::abi::split::*;
use crate::cuda::abi::*;

kernels! {
    checksum { checksum(CrcJob): WARPS; }
    snappy { snappy(DecompressJob): DECOMPRESSORS; }
    snappy_small { snappy_small(DecompressJob): SMALL_DECOMPRESSORS; }
    snappy_split {
        snappy_measure(SplitSnappyJob): DECOMPRESSORS;
        snappy_link(SplitSnappyJob): DECOMPRESSORS;
        snappy_fragments(SplitSnappyJob): DECOMPRESSORS;
        snappy_retry(SplitSnappyJob): DECOMPRESSORS;
    }
    lz4 { lz4(DecompressJob): DECOMPRESSORS; }
    lz4_small { lz4_small(DecompressJob): SMALL_DECOMPRESSORS; }
    lz4_split {
        lz4_measure(SplitPage): WARPS;
        lz4_link(SplitPage): DECOMPRESSORS;
        lz4_fragments(FragmentsJob): DECOMPRESSORS;
    }
    gzip { gzip(DecompressJob): DECOMPRESSORS; }
    gzip_small { gzip_small(DecompressJob): SMALL_DECOMPRESSORS; }
    gzip_split {
        gzip_find(SplitPage): blocks(GZIP_FIND_THREADS);
        gzip_measure(SplitPage): DECOMPRESSORS;
        gzip_link(SplitPage): DECOMPRESSORS;
        gzip_fragments(FragmentsJob): DECOMPRESSORS;
    }
    zstd_tables { zstd_tables(ZstdJob): blocks(64); }
    zstd_entropy { zstd_entropy(ZstdEntropyJob): blocks(128); }
    zstd_expand { zstd_expand(ZstdJob): blocks(128); }
    zstd_execute { zstd_execute(ZstdJob): DECOMPRESSORS; }
    zstd_execute_small { zstd_execute_small(ZstdJob): SMALL_DECOMPRESSORS; }
    zstd_split {
        zstd_link(SplitZstdJob): WARPS;
        zstd_fragments(SplitZstdJob): DECOMPRESSORS;
    }
    origins { resolve_origins(Band): WARPS; }
    flat_values {
        write_flat_values(FlatValuesJob): blocks(FLAT_THREADS);
        convert_flat_values(FlatValuesJob): blocks(FLAT_THREADS);
    }
    flat_strings {
        index_flat_strings(FlatStrings): blocks(STRING_THREADS);
        look_up_flat_strings(FlatStrings): blocks(FLAT_THREADS);
        write_flat_offsets(FlatOffsetsJob): blocks(FLAT_THREADS);
        copy_flat_strings(FlatCopyJob): WARPS;
    }
    open_pages { open_pages(u32): WARPS; }
    runs {
        index_runs(RunsJob): blocks(RUN_THREADS);
        index_long_runs(RunsJob): blocks(LONG_RUN_THREADS);
        expand_runs(RunsJob): WARPS;
    }
    levels {
        count_levels(u32): WARPS;
        write_layers(LayerJob): WARPS;
    }
    prefix_sums {
        prefix_sum_tiles(PrefixSumJob): WARPS;
        sum_tiles(SumJob): WARPS;
        add_tile_sums(SumJob): WARPS;
    }
    values {
        write_values(ValuesJob): WARPS;
        convert_values(ValuesJob): WARPS;
    }
    plain_strings {
        measure_strings(IndexStringsJob): blocks(STRING_THREADS);
        link_strings(IndexStringsJob): blocks(STRING_THREADS);
        index_strings(IndexStringsJob): blocks(STRING_THREADS);
    }
    strings {
        size_strings(StringsJob): WARPS;
        write_offsets(StringsJob): WARPS;
        copy_strings(StringsJob): WARPS;
    }
    byte_stream_split {
        unsplit_streams(UnsplitJob): WARPS;
        adopt_plain_values(UnsplitJob): WARPS;
    }
    alp { decode_alp(UnsplitJob): WARPS; }
    delta_binary {
        index_deltas(DeltaJob): blocks(RUN_THREADS);
        unpack_deltas(DeltaJob): WARPS;
    }
    delta_strings {
        check_lengths(DeltaJob): WARPS;
        place_delta_strings(DeltaJob): WARPS;
        rebuild_delta_strings(DeltaJob): WARPS;
    }
    move {
        move_items(MoveJob): WARPS;
        pull_bytes(Pull): blocks(PULL_THREADS);
    }
    fixed_size_lists {
        check_list_sizes(SpreadJob): WARPS;
        spread_slots(SpreadJob): WARPS;
    }
    dictionary {
        hash_entries(UnifyJob): WARPS;
        mark_first_entries(UnifyJob): WARPS;
        write_dictionary(UnifyJob): WARPS;
        write_codes(UnifyJob): WARPS;
    }
}
