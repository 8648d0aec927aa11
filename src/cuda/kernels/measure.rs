//! The kernels that measure rows for the writer.

kernels! {}
