//! The jobs of the kernels that select, compare and convert rows.
