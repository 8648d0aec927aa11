//! The kernels that compress pages.

kernels! {}
