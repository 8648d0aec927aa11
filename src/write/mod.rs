//! Writes Parquet files.
