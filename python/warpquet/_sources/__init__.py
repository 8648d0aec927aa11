"""Where files come from: local paths, bytes, file objects, native stores, and fsspec's and pyarrow's file systems."""
