//! The kernels that measure and group rows for the writer.

use super::WARPS;
use crate::cuda::abi::measure::*;

kernels! {
    group_rows {
        count_groups(GroupJob): WARPS;
        order_groups(GroupJob): WARPS;
    }
    measure_rows {
        measure_tiles(ScatteredStrings): WARPS;
        measure_rows(MeasureJob): WARPS;
    }
}
