//! GeoParquet's description of geometry columns, which is JSON under the key "geo" of a schema's metadata.
//! https://geoparquet.org/releases/v1.1.0/

use arrow_schema::{Fields, Metadata};
use serde_json::{Map, Value, json};

use super::metadata::{from_bytes, to_bytes};
use crate::error::{Result, bail};

/// GeoParquet's coordinate reference system where a column names none.
const LONGITUDE_LATITUDE: &str = "OGC:CRS84";

/// A coordinate reference system by its id, if it has one. Versions of PROJ describe one system in different words.
pub fn coordinate_system(crs: &Value) -> Value {
    let parsed = crs.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok()).filter(Value::is_object);
    let crs = parsed.as_ref().unwrap_or(crs);
    let text = |part: &Value| part.as_str().map_or_else(|| part.to_string(), str::to_owned);
    match crs.get("id").map_or_else(|| crs.clone(), |id| [text(&id["authority"]), text(&id["code"])].join(":").into()) {
        // Geometry is stored with the longitude first, whatever order its system names.
        id if id == "EPSG:4326" => LONGITUDE_LATITUDE.into(),
        id => id,
    }
}

/// Takes the name of each file or table, and its description.
pub fn refuse_other_coordinates<'a>(parts: impl Iterator<Item = (&'a str, &'a [u8])>, fields: &Fields) -> Result<()> {
    let mut parts = parts.filter_map(|(name, geo)| Some((name, serde_json::from_slice::<Value>(geo).ok()?)));
    let Some((first_part, first)) = parts.next() else { return Ok(()) };
    let system = |column: &Value| column.get("crs").map_or(LONGITUDE_LATITUDE.into(), coordinate_system);
    for (part, other) in parts {
        let clashes = |(name, own): &(&String, &Value)| {
            fields.find(name).is_some() && other["columns"].get(name).is_some_and(|other| system(own) != system(other))
        };
        if let Some((name, _)) = first["columns"].as_object().into_iter().flatten().find(clashes) {
            bail!(Schema, "column {name:?} has other coordinates in {part} than in {first_part}");
        }
    }
    Ok(())
}

/// For tables that are to be joined. Returns whether their descriptions differ in any way.
pub fn check_tables<'a>(tables: impl Iterator<Item = &'a Metadata>, fields: &Fields) -> Result<bool> {
    let described =
        |(index, metadata): (usize, &Metadata)| Some((format!("table {index}"), to_bytes(metadata.get("geo")?)));
    let geos: Vec<_> = tables.enumerate().filter_map(described).collect();
    if geos.iter().all(|(_, own)| *own == geos[0].1) {
        return Ok(false);
    }
    refuse_other_coordinates(geos.iter().map(|(name, own)| (&name[..], &own[..])), fields).map(|()| true)
}

/// For rows that are joined by others: their bounding box and their kinds of geometry become unknown.
pub fn forget_extents(metadata: &mut Metadata) {
    edit_columns(metadata, |column| {
        column.shift_remove("bbox");
        column.insert("geometry_types".into(), json!([]));
    });
}

/// A covering names the column that holds each row's bounding box, and readers filter by that.
pub fn drop_absent_coverings(metadata: &mut Metadata, fields: &Fields) {
    edit_columns(metadata, |column| {
        let name = column.get("covering").and_then(|covering| covering["bbox"]["xmin"][0].as_str());
        if name.is_some_and(|name| fields.find(name).is_none()) {
            column.shift_remove("covering");
        }
    });
}

/// The metadata stays as it is unless `edit` changes a column.
fn edit_columns(metadata: &mut Metadata, edit: impl FnMut(&mut Map<String, Value>)) {
    let Some(before) = metadata.get("geo").and_then(|text| serde_json::from_slice::<Value>(&to_bytes(text)).ok())
    else {
        return;
    };
    let mut geo = before.clone();
    let columns = geo.get_mut("columns").and_then(Value::as_object_mut);
    columns.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut).for_each(edit);
    if geo != before {
        metadata.insert("geo", from_bytes(geo.to_string().as_bytes()));
    }
}
