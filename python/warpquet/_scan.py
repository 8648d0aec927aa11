"""`scan_parquet` and `Scan`."""
