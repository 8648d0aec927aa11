"""`write_parquet` and `ParquetWriter`."""
