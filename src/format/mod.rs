//! What the Parquet format defines: footers, schemas, page headers, statistics and bloom filters.
//! https://github.com/apache/parquet-format

pub mod bloom;
pub mod chunk;
pub mod chunk_contents;
pub mod codec;
pub mod deletion_vector;
pub mod encryption;
pub mod file;
pub mod footer;
pub mod integers;
pub mod levels;
pub mod limits;
pub mod page_header;
pub mod page_index;
pub mod page_rows;
pub mod prefix;
pub mod raw_header;
pub mod schema;
pub mod statistics;
pub mod thrift;
pub mod value;
