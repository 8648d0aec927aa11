//! Turns a Parquet schema into Arrow fields as pyarrow does, with the help of the stored Arrow schema.
//! https://github.com/apache/parquet-format/blob/master/LogicalTypes.md#nested-types

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, Metadata, Schema, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{ConvertedType, Repetition, Type as Physical};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{ColumnDescPtr, Type};

use super::layout::{Layout, Node, Shape};
use super::leaf_type;
use crate::error::{Error, Result, bail};

/// The kernels compare levels seven bits at a time, and one value marks a level that is out of range.
const MAX_LEVEL: u8 = 126;

pub struct SchemaOptions {
    /// Paths of leaves.
    pub read_dictionary: HashSet<String>,
    pub int96_unit: TimeUnit,
}

pub fn stored(file: &FileMetaData) -> Option<&str> {
    file.key_value_metadata()?.iter().find(|pair| pair.key == ARROW_SCHEMA_META_KEY)?.value.as_deref()
}

fn decode_stored(text: &str) -> Result<Schema> {
    let damaged =
        |cause: &dyn std::fmt::Display| Error::Corrupt(format!("the stored Arrow schema is damaged: {cause}"));
    let message = BASE64_STANDARD.decode(text).map_err(|cause| damaged(&cause))?;
    arrow_ipc::convert::try_schema_from_ipc_buffer(&message).map_err(|cause| damaged(&cause))
}

pub fn layout(file: &FileMetaData, options: &SchemaOptions, names: Option<&[String]>) -> Result<Layout> {
    let (roots, descriptors) = (file.schema().get_fields(), file.schema_descr().columns());
    let stored = stored(file).map(decode_stored).transpose()?;
    let metadata = match &stored {
        Some(schema) => schema.metadata.clone(),
        None => {
            let pairs = file.key_value_metadata().into_iter().flatten();
            pairs.map(|pair| (pair.key.clone(), pair.value.clone().unwrap_or_default())).collect()
        }
    };
    let stored = stored.filter(|schema| schema.fields.len() == roots.len());

    let mut first_columns = vec![0];
    roots.iter().for_each(|root| first_columns.push(first_columns.last().unwrap() + count_leaves(root)));
    let convert = |index: usize| {
        let mut converter = Converter { descriptors, options, next_column: first_columns[index] };
        let stored = stored.as_ref().map(|schema| schema.field(index));
        let name = roots[index].name();
        converter.field(&roots[index], Place::default(), stored).map_err(|error| error.at(format!("column {name:?}")))
    };
    // A group without leaves stores nothing.
    let indices = (0..roots.len()).filter(|&index| first_columns[index] < first_columns[index + 1]);
    let columns = match names {
        None => indices.map(convert).collect::<Result<_>>()?,
        Some(names) => {
            let mut by_name = HashMap::new();
            for index in indices {
                by_name.entry(roots[index].name()).and_modify(|found| *found = None).or_insert(Some(index));
            }
            names.iter().map(|name| select(name, &by_name, roots, convert)).collect::<Result<_>>()?
        }
    };
    Ok(Layout::new(columns, descriptors, metadata))
}

/// A column by its name, or a field inside structs by its path. The field keeps the nulls of those structs.
fn select(
    name: &str,
    by_name: &HashMap<&str, Option<usize>>,
    roots: &[Arc<Type>],
    convert: impl Fn(usize) -> Result<Node>,
) -> Result<Node> {
    const SHOWN: usize = 20;
    let unknown = || {
        let known = roots.iter().take(SHOWN).map(|root| format!("{:?}", root.name())).collect::<Vec<_>>().join(", ");
        let more = if roots.len() > SHOWN { format!(" and {} more", roots.len() - SHOWN) } else { String::new() };
        Error::UnknownName(format!("there is no column {name:?}; the columns are {known}{more}"))
    };
    let mut path = if by_name.contains_key(name) { vec![name] } else { name.split('.').collect() }.into_iter();
    let Some(index) = by_name.get(path.next().unwrap()).ok_or_else(unknown)? else {
        bail!(Argument, "several columns are named {name:?}; read all columns to get them");
    };
    path.try_fold(convert(*index)?, |parent, part| {
        let Shape::Struct(fields) = parent.shape else { return Err(unknown()) };
        let field = fields.into_iter().find(|field| field.field.name() == part).ok_or_else(unknown)?;
        Ok(Node { has_validity: field.level > 0, ..field })
    })
}

fn count_leaves(node: &Type) -> usize {
    if node.is_primitive() { 1 } else { node.get_fields().iter().map(|field| count_leaves(field)).sum() }
}

fn repetition(node: &Type) -> Repetition {
    let info = node.get_basic_info();
    if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED }
}

fn is_repeated(node: &Type) -> bool {
    repetition(node) == Repetition::REPEATED
}

/// The levels that the fields around a field have used up.
#[derive(Clone, Copy, Default)]
struct Place {
    depth: u8,
    level: u8,
}

impl Place {
    fn enter(self, repetition: Repetition) -> Result<Self> {
        let level = self.level + u8::from(repetition != Repetition::REQUIRED);
        if level > MAX_LEVEL {
            bail!(Limit, "it is nested more than {MAX_LEVEL} levels deep");
        }
        Ok(Self { level, depth: self.depth + u8::from(repetition == Repetition::REPEATED) })
    }
}

struct Converter<'a> {
    descriptors: &'a [ColumnDescPtr],
    options: &'a SchemaOptions,
    next_column: usize,
}

/// A node before it has a name.
struct Content {
    data_type: DataType,
    shape: Shape,
    extension: Option<&'static str>,
}

fn stored_element(stored: Option<&Field>) -> Option<&Field> {
    use DataType::*;
    match stored?.data_type() {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => Some(item),
        _ => None,
    }
}

fn list_of(element: Node, slot_level: u8, stored: Option<&Field>) -> Content {
    use DataType::*;
    let item = element.field.clone();
    let data_type = match stored.map(Field::data_type) {
        Some(LargeList(_)) => LargeList(item),
        Some(FixedSizeList(_, size)) if *size >= 0 => FixedSizeList(item, *size),
        Some(ListView(_)) => ListView(item),
        Some(LargeListView(_)) => LargeListView(item),
        _ => List(item),
    };
    Content { data_type, shape: Shape::List { element: element.into(), slot_level }, extension: None }
}

fn named(name: &str, node: &Type, content: Content, place: Place, nullable: bool, stored: Option<&Field>) -> Node {
    let mut metadata = stored.map(|field| field.metadata().clone()).unwrap_or_else(Metadata::new);
    // An extension type survives only on its own storage, whatever the writer has called the list elements.
    if stored.is_some_and(|field| {
        field.extension_type_name().is_some() && !content.data_type.equals_datatype(field.data_type())
    }) {
        metadata.remove(EXTENSION_TYPE_NAME_KEY);
        metadata.remove(EXTENSION_TYPE_METADATA_KEY);
    }
    if let Some(extension) = content.extension.filter(|_| !metadata.contains_key(EXTENSION_TYPE_NAME_KEY)) {
        metadata.insert(EXTENSION_TYPE_NAME_KEY, extension);
        metadata.insert(EXTENSION_TYPE_METADATA_KEY, "");
    }
    let info = node.get_basic_info();
    if info.has_id() && info.id() >= 0 {
        metadata.insert(PARQUET_FIELD_ID_META_KEY, info.id().to_string());
    }
    let is_ordered = stored.and_then(Field::dict_is_ordered).unwrap_or(false);
    let field = Field::new(name, content.data_type, nullable).with_metadata(metadata).with_dict_is_ordered(is_ordered);
    Node { field: field.into(), shape: content.shape, depth: place.depth, level: place.level, has_validity: nullable }
}

impl Converter<'_> {
    fn field(&mut self, node: &Type, outer: Place, stored: Option<&Field>) -> Result<Node> {
        let place = outer.enter(repetition(node))?;
        if is_repeated(node) {
            // Without a LIST around it, a repeated field is a required list of required elements.
            let element = self.required_element(node.name(), node, place, stored_element(stored))?;
            return Ok(named(node.name(), node, list_of(element, place.level, stored), outer, false, stored));
        }
        let content = self.content(node, place, stored)?;
        Ok(named(node.name(), node, content, place, node.is_optional(), stored))
    }

    fn required_element(&mut self, name: &str, node: &Type, place: Place, stored: Option<&Field>) -> Result<Node> {
        let content = match node.get_basic_info().converted_type() {
            ConvertedType::MAP_KEY_VALUE => self.structure(node, place, stored)?,
            _ => self.content(node, place, stored)?,
        };
        Ok(named(name, node, content, place, false, stored))
    }

    fn content(&mut self, node: &Type, place: Place, stored: Option<&Field>) -> Result<Content> {
        match node.get_basic_info().converted_type() {
            _ if node.is_primitive() => self.leaf(stored),
            ConvertedType::LIST => self.list(node, place, stored),
            ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE => self.map(node, place, stored),
            _ => self.structure(node, place, stored),
        }
    }

    fn leaf(&mut self, stored: Option<&Field>) -> Result<Content> {
        let (column, wanted) = (self.next_column, &self.options.read_dictionary);
        self.next_column += 1;
        let descriptor = &self.descriptors[column];
        if descriptor.physical_type() == Physical::FIXED_LEN_BYTE_ARRAY && descriptor.type_length() < 1 {
            bail!(Corrupt, "fixed-length values must have at least one byte");
        }
        let (mut data_type, extension) = leaf_type::annotated(descriptor, self.options.int96_unit);
        let is_text = matches!(data_type, DataType::Utf8 | DataType::Binary) && extension.is_none();
        if is_text && !wanted.is_empty() && wanted.contains(&descriptor.path().string()) {
            data_type = DataType::Dictionary(DataType::Int32.into(), data_type.into());
        }
        if let Some(stored) = stored {
            data_type = leaf_type::restored(data_type, stored.data_type());
        }
        let output = leaf_type::output(&data_type, descriptor.physical_type());
        let extension = extension.filter(|_| !matches!(data_type, DataType::Dictionary(..)));
        Ok(Content { data_type, shape: Shape::Leaf { column, output }, extension })
    }

    fn structure(&mut self, group: &Type, place: Place, stored: Option<&Field>) -> Result<Content> {
        let stored = match stored.map(Field::data_type) {
            Some(DataType::Struct(fields)) if fields.len() == group.get_fields().len() => Some(fields),
            _ => None,
        };
        let fields = group.get_fields().iter().enumerate().filter(|(_, field)| count_leaves(field) > 0);
        let nodes = fields
            .map(|(index, field)| self.field(field, place, stored.map(|fields| &*fields[index])))
            .collect::<Result<Vec<_>>>()?;
        let data_type = DataType::Struct(nodes.iter().map(|node| node.field.clone()).collect());
        Ok(Content { data_type, shape: Shape::Struct(nodes), extension: None })
    }

    fn list(&mut self, group: &Type, outer: Place, stored: Option<&Field>) -> Result<Content> {
        let repeated = repeated_child(group)?;
        let place = outer.enter(Repetition::REPEATED)?;
        let names_element = |name: &str| name == "array" || name.strip_suffix("_tuple") == Some(group.name());
        let element = match if repeated.is_group() { repeated.get_fields() } else { &[] } {
            [only] if is_repeated(only) && repeated.get_basic_info().converted_type() == ConvertedType::LIST => {
                self.field(only, place, stored_element(stored))?
            }
            [only] if !is_repeated(only) && !names_element(repeated.name()) => {
                self.field(only, place, stored_element(stored))?
            }
            _ => self.required_element(repeated.name(), repeated, place, stored_element(stored))?,
        };
        Ok(list_of(element, place.level, stored))
    }

    fn map(&mut self, group: &Type, outer: Place, stored: Option<&Field>) -> Result<Content> {
        let pairs = repeated_child(group)?;
        match if pairs.is_group() { pairs.get_fields() } else { &[] } {
            [_] => return self.list(group, outer, stored),
            [key, value] if count_leaves(key) > 0 && count_leaves(value) > 0 => {
                if repetition(key) != Repetition::REQUIRED {
                    bail!(Unsupported, "the keys of the map may be null, which neither Parquet nor Arrow allows");
                }
            }
            _ => bail!(Corrupt, "a map must hold a key and a value"),
        }
        let (stored, is_sorted) = match stored.map(Field::data_type) {
            Some(DataType::Map(entries, is_sorted)) => (Some(&**entries), *is_sorted),
            _ => (None, false),
        };
        let place = outer.enter(Repetition::REPEATED)?;
        let entries = named(group.name(), pairs, self.structure(pairs, place, stored)?, place, false, stored);
        Ok(Content {
            data_type: DataType::Map(entries.field.clone(), is_sorted),
            shape: Shape::List { element: entries.into(), slot_level: place.level },
            extension: None,
        })
    }
}

fn repeated_child(group: &Type) -> Result<&Type> {
    match group.get_fields() {
        [only] if is_repeated(only) => Ok(only),
        _ => bail!(Corrupt, "a list or a map must hold one repeated field"),
    }
}
