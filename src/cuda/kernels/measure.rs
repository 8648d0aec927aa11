//! The kernels that measure and group rows for the writer.

use super::WARPS;
use crate::cuda::abi::measure::*;

kernels! {
    measure_rows {
        measure_tiles(ScatteredStrings): WARPS;
        measure_rows(MeasureJob): WARPS;
    }
}
