//! What to read, as plain data that both engines share.
//!
//! A `Dataset` holds the files and their footers. A `ReadPlan` chooses columns and rows from it.

mod category_order;
pub mod columns;
pub mod dataset;
pub mod deleted;
pub mod epoch;
pub mod file_column;
pub mod filter;
pub mod fit;
pub mod fixed_schema;
mod merge;
mod merge_metadata;
pub mod open;
pub mod page_cache;
pub mod page_finder;
pub mod page_map;
pub mod page_picks;
pub mod partitions;
pub mod prune;
pub mod read_plan;
pub mod row_selection;
mod shapes;
pub mod shuffle;
pub mod size;
