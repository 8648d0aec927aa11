//! The jobs of the kernels that validate text.
