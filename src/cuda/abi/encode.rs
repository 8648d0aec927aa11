//! The jobs of the kernels that encode columns.
