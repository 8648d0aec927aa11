//! Compresses pages with kernels.
