//! The kernels that encode columns.

kernels! {}
