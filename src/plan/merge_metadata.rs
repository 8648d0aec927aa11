//! The metadata of a result. It is the first file's, as in pyarrow, less what is not true of the other files' rows.

use std::collections::HashSet;

use arrow_schema::{DataType, Fields, Metadata};
use indexmap::IndexSet;
use serde_json::{Value, json};

use super::columns::Origin;
use super::dataset::Dataset;
use super::merge::AlikeFiles;
use crate::error::{Error, Result};
use crate::format::file::ParquetFile;
use crate::format::schema::convert::FileSchema;
use crate::table::geo;
use crate::table::metadata::{self, FOREIGN_SCHEMAS, edit_pandas_list, edit_pandas_value, pandas_list, pandas_value};

/// They say by which calendar Spark reads dates before 1582, and timestamps before 1900.
const SPARK_VERSION: &str = "org.apache.spark.version";
const SPARK_LEGACY_MARKS: [&str; 3] =
    ["org.apache.spark.legacyDateTime", "org.apache.spark.legacyINT96", "org.apache.spark.timeZone"];

/// `left_out` are the `partial_index_columns`.
pub fn merged(dataset: &Dataset, of_first_file: &Metadata, fields: &Fields, left_out: &[String]) -> Result<Metadata> {
    let mut merged = dataset.column_options.schema.as_ref().map_or(of_first_file, |fixed| &fixed.metadata).clone();
    if dataset.files.len() == 1 {
        return Ok(merged);
    }
    // If all files say the same, the first with rows stands for them.
    let is_uniform = dataset.are_all_files(|file, first| file.footer.metadata == first.footer.metadata);
    let with_rows = dataset.files.iter().filter(|file| file.has_wanted_rows());
    let files: Vec<_> = with_rows.take(if is_uniform { 1 } else { usize::MAX }).collect();
    let (Some(&first), None) = (files.first(), &dataset.column_options.schema) else {
        return Ok(metadata::without_range_index(&merged));
    };
    if first.footer.columns != dataset.files[0].footer.columns {
        merged = FileSchema::new(&first.footer, &dataset.options.schema)?.metadata()?;
    }
    if !dataset.files[0].has_wanted_rows() {
        take_description_of_rows(&mut merged, first);
    }
    if dataset.files[1..].iter().any(ParquetFile::has_wanted_rows) {
        merged = metadata::without_range_index(&merged);
    }
    let attrs = |file: &ParquetFile| Some(pandas_value(file.footer.value("pandas")?, "attributes")?.1);
    let first_attrs = attrs(first);
    if files[1..].iter().any(|file| attrs(file) != first_attrs) {
        edit_pandas_value(&mut merged, "attributes", |attrs| *attrs = json!({}));
    }
    let differs = |key: &&str| files.iter().any(|file| file.footer.value(key) != first.footer.value(key));
    for key in FOREIGN_SCHEMAS.into_iter().chain(["PANDAS_ATTRS"]).filter(differs) {
        merged.remove(key);
    }
    // Spark 2 knew only the old calendar, and left no mark. Without a version, Spark refuses an ambiguous date.
    let spark_era = |file: &ParquetFile| file.footer.value(SPARK_VERSION).map(|version| version < b"3".as_slice());
    if SPARK_LEGACY_MARKS.iter().any(differs) || files.iter().any(|file| spark_era(file) != spark_era(first)) {
        merged.retain(|key, _| key != SPARK_VERSION && !SPARK_LEGACY_MARKS.contains(&key.as_str()));
    }
    if differs(&"geo") {
        let described = files.iter().filter_map(|file| Some((file.source.name(), file.footer.value("geo")?)));
        geo::refuse_other_coordinates(described, fields)
            .map_err(|error| Error::Schema(format!("{error}; pass a schema to ignore that")))?;
        geo::forget_extents(&mut merged);
    }
    if !left_out.is_empty() {
        let is_left_out = |name: &Value| left_out.iter().any(|left_out| name == left_out);
        edit_pandas_list(&mut merged, "index_columns", |names| names.retain(|name| !is_left_out(name)));
        edit_pandas_list(&mut merged, "columns", |columns| columns.retain(|one| !is_left_out(&one["field_name"])));
    }
    Ok(merged)
}

/// What a file without rows says of its rows is no more than a guess.
fn take_description_of_rows(merged: &mut Metadata, file: &ParquetFile) {
    for key in FOREIGN_SCHEMAS.into_iter().chain(SPARK_LEGACY_MARKS).chain([SPARK_VERSION, "geo"]) {
        merged.remove(key);
        if let Some(value) = file.footer.value(key) {
            merged.insert(key, metadata::from_bytes(value));
        }
    }
}

fn is_unnamed_index(name: &str) -> bool {
    name.starts_with("__index_level_")
}

/// The columns of a pandas index that only some files store. pandas stores none for an index that is a range.
pub fn partial_index_columns(dataset: &Dataset) -> Vec<String> {
    if dataset.column_options.schema.is_some() {
        return Vec::new();
    }
    let of_file =
        |file: &ParquetFile| file.footer.value("pandas").and_then(|pandas| pandas_list(pandas, "index_columns"));
    let entries = dataset.files.iter().filter_map(of_file).flatten();
    let names: IndexSet<_> = entries.filter_map(|entry| Some(entry.as_str()?.to_owned())).collect();
    let is_partial = |name: &String| dataset.files.iter().any(|file| file.has_wanted_rows() && !file.stores(name));
    names
        .into_iter()
        .filter(|name| is_unnamed_index(name) || !dataset.column_options.inserts_missing)
        .filter(|name| dataset.file_columns.iter().all(|key| key.field.name() != name))
        .filter(is_partial)
        .collect()
}

/// Unnamed integers are what is left of a range once a frame has been filtered, and are not missed.
pub fn index_warning(dataset: &Dataset, left_out: &[String]) -> Option<String> {
    let holds_labels = |name: &str| {
        let entries = dataset.files.iter().filter_map(|file| pandas_list(file.footer.value("pandas")?, "columns"));
        entries.flatten().any(|entry| entry["field_name"] == name && entry["pandas_type"] != "int64")
    };
    let name = left_out.iter().find(|name| !is_unnamed_index(name) || holds_labels(name))?;
    let remedy = if is_unnamed_index(name) { "name it in columns and pass" } else { "pass" };
    Some(format!(
        "the pandas index {name:?} is left out, since only some files store it as a column; \
         {remedy} missing_columns=\"insert\" to read it with nulls in the others"
    ))
}

/// pandas gives a column the dtype that the metadata names, which may no longer hold its values.
pub fn correct_pandas_types(
    dataset: &Dataset,
    merged: &mut Metadata,
    groups: &[AlikeFiles],
    fields: &Fields,
    origins: &[Origin],
) {
    if dataset.column_options.schema.is_some() || !merged.contains_key("pandas") {
        return;
    }
    let has_type = |files: &AlikeFiles, column: usize| {
        let stored = files.columns.binary_search(&column).ok().map(|place| &files.projection.columns[place].field);
        stored.map(|stored| stored.data_type() == fields[column].data_type())
    };
    let first = groups.iter().find(|files| files.has_wanted_rows).unwrap_or(&groups[0]);
    let is_key = |column: usize| {
        matches!((origins[column], fields[column].data_type()), (Origin::File(_), DataType::Dictionary(..)))
    };
    let changed: Vec<_> = (0..fields.len())
        .filter(|&column| {
            let is_retyped = [first, &groups[0]].iter().any(|files| has_type(files, column) == Some(false));
            is_key(column) || is_retyped || (origins[column] == Origin::Stored && has_type(first, column).is_none())
        })
        .collect();
    if changed.is_empty() {
        return;
    }
    // pyarrow makes a categorical of a partition key in spite of these dtypes, and fails on most others.
    let harmless: HashSet<_> = ["object", "str", "string", "bool"].into();
    let is_harmless = |dtype: &str| {
        harmless.contains(dtype)
            || ["int", "uint", "float", "datetime", "timedelta"].iter().any(|kind| dtype.starts_with(kind))
    };
    let entry_in = |files: &AlikeFiles, name: &str| {
        pandas_list(files.files[0].footer.value("pandas")?, "columns")?
            .into_iter()
            .find(|entry| entry["field_name"] == name)
    };
    edit_pandas_list(merged, "columns", |entries| {
        for &column in &changed {
            let name = fields[column].name().as_str();
            let mut typed_alike = groups.iter().filter(|files| has_type(files, column) == Some(true));
            let Some(entry) = entries.iter_mut().find(|entry| entry["field_name"] == name) else {
                // Without its entry, pandas would make floats of a later file's nullable integers.
                entries.extend(typed_alike.find_map(|files| entry_in(files, name)));
                continue;
            };
            if is_key(column) && entry["numpy_type"].as_str().is_none_or(is_harmless) {
                continue;
            }
            *entry = typed_alike.find_map(|files| entry_in(files, name)).unwrap_or_else(|| {
                json!({
                    "name": entry["name"], "field_name": name,
                    "pandas_type": "object", "numpy_type": "object", "metadata": null,
                })
            });
        }
    });
}
