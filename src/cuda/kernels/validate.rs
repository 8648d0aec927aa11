//! The kernels that validate text.

kernels! {}
