//! The jobs of the kernels that compress pages.
