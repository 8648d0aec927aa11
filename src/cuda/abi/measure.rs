//! The jobs of the kernels that measure rows for the writer.
