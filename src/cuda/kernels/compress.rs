//! The kernels that compress pages.

use super::{WARPS, blocks};
use crate::cuda::abi::compress::*;

kernels! {
    snappy_encode {
        find_snappy_matches(CompressJob): blocks(FRAGMENT_THREADS);
        size_snappy(CompressJob): WARPS;
        write_snappy(CompressJob): WARPS;
    }
    lz4_encode {
        find_lz4_matches(CompressJob): blocks(FRAGMENT_THREADS);
        size_lz4(CompressJob): WARPS;
        write_lz4(CompressJob): WARPS;
    }
    zstd_encode {
        find_zstd_matches(CompressJob): blocks(FRAGMENT_THREADS);
        size_zstd(CompressJob): blocks(FRAGMENT_THREADS);
        write_zstd(CompressJob): blocks(FRAGMENT_THREADS);
    }
    place_parts { place_parts(CompressJob): WARPS; }
}
