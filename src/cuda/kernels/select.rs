//! The kernels that select, compare and convert rows.

kernels! {}
