//! The extension module, `warpquet._native`. The public classes and their documentation are in Python.

mod capsules;
mod column;
mod errors;
mod process;
mod read;
mod stats;
mod table;
mod tensor;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::capsules::Export;
    #[pymodule_export]
    use super::column::Column;
    #[pymodule_export]
    use super::process::{describe, memory_info, release_memory, warm_up};
    #[pymodule_export]
    use super::read::{read, read_metadata, upload_only};
    #[pymodule_export]
    use super::stats::Stats;
    #[pymodule_export]
    use super::table::Table;
    #[pymodule_export]
    use super::tensor::Tensor;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
