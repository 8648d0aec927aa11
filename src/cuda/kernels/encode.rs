//! The kernels that encode columns.

use super::WARPS;
use crate::cuda::abi::encode::*;

kernels! {
    unnest {
        count_children(UnnestJob): WARPS;
        list_children(UnnestJob): WARPS;
    }
    flatten {
        mark_levels(FlattenJob): WARPS;
        compact_values(FlattenJob): WARPS;
        locate_rows(LocateJob): WARPS;
    }
    number_values {
        insert_values(NumberJob): WARPS;
        count_new_entries(NumberJob): WARPS;
        collect_entries(NumberJob): WARPS;
        look_up_codes(NumberJob): WARPS;
    }
    pack_runs {
        size_runs(PackRunsJob): WARPS;
        pack_runs(PackRunsJob): WARPS;
    }
    lay_out {
        lay_out_texts(LayOutJob): WARPS;
        lay_out_booleans(LayOutJob): WARPS;
        lay_out_streams(LayOutJob): WARPS;
    }
    pack_deltas {
        find_suffixes(SuffixJob): WARPS;
        size_deltas(PackDeltasJob): WARPS;
        pack_deltas(PackDeltasJob): WARPS;
    }
    bounds {
        bound_tiles(BoundsJob): WARPS;
        bound_pages(BoundsJob): WARPS;
    }
    bloom { fill_bloom_filter(BloomJob): WARPS; }
}
