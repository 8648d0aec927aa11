//! The columns of a result, and where each file has them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use arrow_schema::{DataType, Field, FieldRef, Fields, Metadata};
use indexmap::IndexSet;

use super::category_order;
use super::dataset::Dataset;
use super::fit::{Finder, Identity, Wanted};
use super::fixed_schema::{FixedField, FixedFields};
use super::merge::{AlikeFiles, ColumnInFiles};
use super::merge_metadata;
use super::row_selection::RowSelection;
use crate::error::{Error, Result};
use crate::format::file::ParquetFile;
use crate::format::schema::convert::FileSchema;
use crate::format::schema::projection::{Node, Projection, is_same_field};
use crate::runtime::threads;
use crate::table::{has_order, metadata};

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Stored,
    /// One of the dataset's `file_columns`.
    File(usize),
    RowIndex,
}

/// Files that store the columns alike, and so can be decoded together.
pub struct SchemaGroup {
    pub projection: Arc<Projection>,
    /// For each column of the projection, its position in the result. They rise. `None` if the projection is the
    /// result as it is.
    columns: Option<Vec<usize>>,
    by_leaf: OnceLock<Arc<Projection>>,
}

impl SchemaGroup {
    fn new(projection: Projection, columns: Vec<usize>, fields: &Fields) -> Self {
        let is_result = columns.len() == fields.len()
            && projection.columns.iter().zip(fields).all(|(node, field)| is_same_field(&node.field, field));
        Self { projection: projection.into(), columns: (!is_result).then_some(columns), by_leaf: OnceLock::new() }
    }

    /// A column's position in the projection, if these files store it.
    pub fn place(&self, column: usize) -> Option<usize> {
        self.columns.as_ref().map_or(Some(column), |columns| columns.binary_search(&column).ok())
    }

    pub fn is_result(&self) -> bool {
        self.columns.is_none()
    }

    /// The same leaves, each as a column of its own.
    pub fn by_leaf(&self) -> Arc<Projection> {
        self.by_leaf.get_or_init(|| self.projection.by_leaf().into()).clone()
    }
}

#[derive(Clone)]
pub struct Columns {
    /// Those that are shown, and then those that only the filter needs.
    pub fields: Fields,
    pub origins: Vec<Origin>,
    /// For a stored column, the one of the dataset's `file_columns` that fills it in files that lack it.
    pub fallbacks: Vec<Option<usize>>,
    /// For a column of a Delta or Iceberg table.
    pub identities: Vec<Option<Arc<Identity>>>,
    pub num_shown: usize,
    /// The position of each column that the filter tests.
    pub tested: Vec<usize>,
    pub metadata: Metadata,
    /// Something about the files that the user should hear.
    pub warning: Option<String>,
    schema_groups: Arc<[SchemaGroup]>,
    schema_group_of_file: Arc<[usize]>,
}

/// A wanted column, with what the dataset says about it.
struct Request<'a> {
    wanted: Wanted<'a>,
    origin: Origin,
    fallback: Option<usize>,
    fixed: Option<FixedField>,
}

impl<'a> Request<'a> {
    fn new(dataset: &Dataset, fixed: &FixedFields, wanted: Wanted<'a>) -> Self {
        let file_column = dataset.file_columns.iter().position(|column| column.field.name() == wanted.name);
        let fallback = file_column.filter(|&index| dataset.file_columns[index].is_fallback);
        let origin = match file_column {
            Some(index) if fallback.is_none() => Origin::File(index),
            _ if dataset.column_options.row_index_name.as_deref() == Some(wanted.name) => Origin::RowIndex,
            _ => Origin::Stored,
        };
        Self { wanted, origin, fallback, fixed: fixed.find(wanted) }
    }

    fn identity(&self) -> Option<&Arc<Identity>> {
        self.fixed.as_ref()?.identities.last()
    }
}

impl Columns {
    pub fn new(dataset: &Dataset, shown: Option<&[String]>, tested: &[String]) -> Result<Self> {
        let options = &dataset.column_options;
        let adds_nothing =
            dataset.file_columns.is_empty() && options.row_index_name.is_none() && options.schema.is_none();
        let is_uniform = dataset.are_all_files(ParquetFile::has_schema_of);
        if shown.is_none() && tested.is_empty() && adds_nothing && is_uniform {
            let as_stored = Self::as_stored(dataset)?;
            if !as_stored.fields.iter().any(has_order) {
                return Ok(as_stored);
            }
        }
        let left_out = if is_uniform { Vec::new() } else { merge_metadata::partial_index_columns(dataset) };
        let mut wanted = match shown {
            Some(names) => names.iter().map(Wanted::named).collect(),
            None => everything(dataset, &left_out),
        };
        let num_shown = wanted.len();
        let tested = tested.iter().map(|name| find_or_add(&mut wanted, name)).collect();
        let fixed = FixedFields::new(options.schema.as_deref());
        let requests: Vec<_> = wanted.into_iter().map(|wanted| Request::new(dataset, &fixed, wanted)).collect();
        let (groups, schema_group_of_file) = group_files(dataset, &requests)?;
        let (fields, warning) = merge_fields(dataset, &requests, &groups)?;
        let origins: Vec<_> = requests.iter().map(|request| request.origin).collect();
        let mut metadata = merge_metadata::merged(dataset, &groups[0].projection.metadata, &fields, &left_out)?;
        merge_metadata::correct_pandas_types(dataset, &mut metadata, &groups, &fields, &origins);
        let schema_groups = groups.into_iter().map(|files| schema_group(dataset, files, &requests, &fields));
        Ok(Self {
            schema_groups: schema_groups.collect::<Result<_>>()?,
            schema_group_of_file: schema_group_of_file.into(),
            fallbacks: requests.iter().map(|request| request.fallback).collect(),
            identities: requests.iter().map(|request| request.identity().cloned()).collect(),
            warning: warning.or_else(|| shown.is_none().then(|| merge_metadata::index_warning(dataset, &left_out))?),
            fields,
            origins,
            num_shown,
            tested,
            metadata,
        })
    }

    /// All columns of files that have one schema. Nothing is looked up by name, which a wide schema would notice.
    fn as_stored(dataset: &Dataset) -> Result<Self> {
        let file = &dataset.files[0];
        let projection = FileSchema::new(&file.footer, &dataset.options.schema).and_then(|schema| schema.projection());
        let projection = Arc::new(projection.map_err(|error| error.at(file.source.name()))?);
        let num_shown = projection.columns.len();
        let fields = projection.columns.iter().map(|column| column.field.clone()).collect();
        Ok(Self {
            origins: vec![Origin::Stored; num_shown],
            fallbacks: vec![None; num_shown],
            identities: vec![None; num_shown],
            num_shown,
            tested: Vec::new(),
            metadata: merge_metadata::merged(dataset, &projection.metadata, &fields, &[])?,
            fields,
            warning: None,
            schema_groups: [SchemaGroup { projection, columns: None, by_leaf: OnceLock::new() }].into(),
            schema_group_of_file: vec![0; dataset.files.len()].into(),
        })
    }

    /// Some of the columns, all of them shown, in this order.
    pub fn subset(&self, columns: &[usize]) -> Self {
        fn pick<T: Clone>(items: &[T], indices: &[usize]) -> Vec<T> {
            indices.iter().map(|&index| items[index].clone()).collect()
        }
        let fields: Fields = pick(&self.fields, columns).into();
        let narrowed = |group: &SchemaGroup| {
            let places = columns.iter().enumerate().filter_map(|(new, &old)| Some((new, group.place(old)?)));
            let (columns, places): (Vec<_>, Vec<_>) = places.unzip();
            let projection = Projection::new(pick(&group.projection.columns, &places), Metadata::default());
            SchemaGroup::new(projection, columns, &fields)
        };
        Self {
            schema_groups: self.schema_groups.iter().map(narrowed).collect(),
            schema_group_of_file: self.schema_group_of_file.clone(),
            origins: pick(&self.origins, columns),
            fallbacks: pick(&self.fallbacks, columns),
            identities: pick(&self.identities, columns),
            num_shown: columns.len(),
            tested: Vec::new(),
            metadata: self.metadata.clone(),
            warning: None,
            fields,
        }
    }

    /// The same columns, with metadata that is true of these rows.
    pub fn for_rows(self: &Arc<Self>, selections: &[RowSelection]) -> Arc<Self> {
        let with_rows = selections.iter().filter(|selection| !selection.rows.is_empty());
        let is_in_file_order = with_rows.is_sorted_by(|a, b| a.row_group < b.row_group);
        match (!is_in_file_order).then(|| metadata::without_range_index(&self.metadata)) {
            Some(metadata) if metadata != self.metadata => Self { metadata, ..(**self).clone() }.into(),
            _ => self.clone(),
        }
    }

    /// The one of the dataset's `file_columns` that fills a column wherever it is not stored.
    pub fn constants(&self, column: usize) -> Option<usize> {
        if let Origin::File(index) = self.origins[column] { Some(index) } else { self.fallbacks[column] }
    }

    pub fn schema_group(&self, file: usize) -> &SchemaGroup {
        &self.schema_groups[self.schema_group_of_file[file]]
    }

    pub fn shown(&self) -> &[FieldRef] {
        &self.fields[..self.num_shown]
    }
}

/// Polars' type, unless the rows are too many for it.
fn row_index_field(dataset: &Dataset, name: &str) -> FieldRef {
    let groups = dataset.files.iter().flat_map(|file| &file.footer.row_groups);
    let num_rows = groups.fold(0, |sum: i64, group| sum.saturating_add(group.num_rows));
    Field::new(name, if num_rows <= 1 << 32 { DataType::UInt32 } else { DataType::UInt64 }, false).into()
}

/// Tells columns of one name apart.
fn numbered<'a>(names: impl Iterator<Item = &'a str>) -> impl Iterator<Item = Wanted<'a>> {
    let mut counts = HashMap::new();
    names.map(move |name| Wanted { name, nth: Some(*counts.entry(name).and_modify(|count| *count += 1).or_default()) })
}

/// The row index, the columns of all files in the order in which they first appear, and the file columns.
fn everything<'a>(dataset: &'a Dataset, left_out: &[String]) -> Vec<Wanted<'a>> {
    let mut wanted: IndexSet<_> = numbered(dataset.column_options.row_index_name.as_deref().into_iter()).collect();
    match &dataset.column_options.schema {
        Some(fixed) => wanted.extend(numbered(fixed.columns.iter().map(|column| column.name.as_str()))),
        None => {
            // A file without rows adds no column, unless it is the first, from which pyarrow takes the schema.
            let has_rows = dataset.files.iter().any(ParquetFile::has_wanted_rows);
            let first = dataset.files.iter().position(|file| has_rows || !file.footer.columns.is_empty()).unwrap_or(0);
            let others = dataset.files[first + 1..]
                .iter()
                .filter(|file| dataset.column_options.inserts_missing || file.has_wanted_rows());
            let files: Vec<_> = [&dataset.files[first]].into_iter().chain(others).collect();
            for files in files.chunk_by(|a, b| a.footer.columns == b.footer.columns) {
                let names = files[0].footer.columns.iter().map(|column| &column.name);
                wanted.extend(numbered(names.filter(|name| !left_out.contains(name)).map(String::as_str)));
            }
        }
    }
    wanted.extend(numbered(dataset.file_columns.iter().map(|column| column.field.name().as_str())));
    wanted.into_iter().collect()
}

fn find_or_add<'a>(wanted: &mut Vec<Wanted<'a>>, name: &'a String) -> usize {
    let mut matches = (0..wanted.len()).filter(|&index| wanted[index].name == name);
    if let (Some(only), None) = (matches.next(), matches.next()) {
        return only;
    }
    wanted.push(Wanted::named(name));
    wanted.len() - 1
}

/// The groups of alike files, and the group of each file.
fn group_files<'a>(dataset: &'a Dataset, requests: &[Request]) -> Result<(Vec<AlikeFiles<'a>>, Vec<usize>)> {
    // Looking further back would take quadratic time if every file differed.
    const COMPARED: usize = 16;
    let mut groups = Vec::<AlikeFiles>::new();
    let mut group_of_file = Vec::with_capacity(dataset.files.len());
    for files in dataset.files.chunk_by(|a, b| a.has_schema_of(b)) {
        let (projection, columns) =
            find_columns(dataset, &files[0], requests).map_err(|error| error.at(files[0].source.name()))?;
        let is_alike =
            |&index: &usize| groups[index].columns == columns && groups[index].projection.reads_like(&projection);
        let index = (0..groups.len()).rev().take(COMPARED).find(is_alike).unwrap_or(groups.len());
        if index == groups.len() {
            groups.push(AlikeFiles { files: Vec::new(), has_wanted_rows: false, projection, columns });
        }
        groups[index].files.extend(files);
        groups[index].has_wanted_rows |= files.iter().any(ParquetFile::has_wanted_rows);
        group_of_file.extend(files.iter().map(|_| index));
    }
    Ok((groups, group_of_file))
}

/// The wanted columns that a file stores, and their positions among `requests`.
fn find_columns(dataset: &Dataset, file: &ParquetFile, requests: &[Request]) -> Result<(Projection, Vec<usize>)> {
    let schema = FileSchema::new(&file.footer, &dataset.options.schema)?;
    let finder = Finder::new(&schema);
    let has_identities = dataset.column_options.schema.as_ref().is_some_and(|fixed| fixed.has_identities());
    let find = |request: &Request| match &request.fixed {
        _ if request.origin != Origin::Stored => Ok(None),
        Some(fixed) if has_identities => finder.by_identity(&fixed.identities),
        None if has_identities => Ok(None),
        _ => finder.by_name(request.wanted),
    };
    let nodes = threads::map(requests.iter().collect(), requests.len() >= Projection::WIDE, find)?;
    let (columns, nodes) = nodes.into_iter().enumerate().filter_map(|(column, node)| Some((column, node?))).unzip();
    Ok((Projection::new(nodes, schema.metadata()?), columns))
}

/// The field of each request, and a warning if the files disagree on field ids or on the order of categories.
fn merge_fields(dataset: &Dataset, requests: &[Request], groups: &[AlikeFiles]) -> Result<(Fields, Option<String>)> {
    let mut stored = vec![Vec::new(); requests.len()];
    for files in groups {
        for (&column, node) in files.columns.iter().zip(&files.projection.columns) {
            stored[column].push((files, node));
        }
    }
    let mut warning = None;
    let field = |(index, (request, stored)): (usize, (&Request, Vec<_>))| {
        let name = request.wanted.name;
        let fixed = request.fixed.as_ref().map(|fixed| fixed.field.clone());
        match request.origin {
            Origin::File(index) => {
                let own = &dataset.file_columns[index].field;
                return Ok(fixed.filter(|fixed| fixed.data_type() == own.data_type()).unwrap_or_else(|| own.clone()));
            }
            Origin::RowIndex => return Ok(fixed.unwrap_or_else(|| row_index_field(dataset, name))),
            Origin::Stored => {}
        }
        let lacks = |files: &&AlikeFiles| files.has_wanted_rows && files.columns.binary_search(&index).is_err();
        let lacking = groups.iter().filter(|_| request.fallback.is_none()).find(lacks);
        let column = ColumnInFiles { dataset, name, stored, lacking };
        let field = match fixed {
            Some(fixed) => column.check_against(&fixed).map(|()| fixed)?,
            None if column.stored.is_empty() => return Err(unknown_column(dataset, name)),
            None => {
                let mut disagreeing = None;
                let field = category_order::checked(dataset, &column.merged()?, &column.stored, &mut disagreeing)?;
                if let Some(file) = disagreeing {
                    warning.get_or_insert(format!(
                        "column {name:?} is read as unordered, since {file} has categories that differ from earlier \
                         ones, or are in another order"
                    ));
                }
                field
            }
        };
        if warning.is_none() && request.identity().is_none() && (groups.len() > 1 || request.fixed.is_some()) {
            warning = column.id_warning(request.fixed.as_ref().map(|fixed| &fixed.field));
        }
        Ok(field)
    };
    let fields = requests.iter().zip(stored).enumerate().map(field).collect::<Result<_>>()?;
    Ok((fields, warning))
}

fn schema_group(dataset: &Dataset, files: AlikeFiles, requests: &[Request], fields: &Fields) -> Result<SchemaGroup> {
    let stored = || files.columns.iter().copied().zip(&files.projection.columns);
    let fits = |(column, node): (usize, &Node)| {
        is_same_field(&node.field, &fields[column]) && requests[column].identity().is_none()
    };
    if stored().all(fits) {
        return Ok(SchemaGroup::new(files.projection, files.columns, fields));
    }
    let mut columns = Vec::new();
    let mut nodes = Vec::new();
    for (column, node) in stored() {
        let identity = requests[column].identity().map(Arc::as_ref);
        if let Some(mut node) = files.fitted(dataset, node, &fields[column], identity)? {
            Arc::make_mut(&mut node.field).set_name(fields[column].name());
            columns.push(column);
            nodes.push(node);
        }
    }
    Ok(SchemaGroup::new(Projection::new(nodes, Metadata::default()), columns, fields))
}

fn unknown_column(dataset: &Dataset, name: &str) -> Error {
    const SHOWN: usize = 20;
    let file = &dataset.files[0];
    let known = everything(dataset, &[]);
    let mut list = known.iter().take(SHOWN).map(|one| format!("{:?}", one.name)).collect::<Vec<_>>().join(", ");
    if known.len() > SHOWN {
        list += &format!(" and {} more", known.len() - SHOWN);
    }
    let names: HashSet<_> = known.iter().map(|one| one.name).collect();
    let structs = file.footer.columns.iter().filter(|root| name.contains('.') && names.contains(root.name.as_str()));
    let nested = structs.flat_map(|root| {
        root.fields
            .iter()
            .filter(|field| field.physical.is_some() || field.fields.len() > 1)
            .map(|field| format!("{}.{}", root.name, field.name))
    });
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    let scored = known.iter().map(|one| one.name.to_owned()).chain(nested).map(|other| (likeness(&other), other));
    let nearest = scored.filter(|(score, _)| *score >= 0.5).min_by(|a, b| b.0.total_cmp(&a.0));
    let hint = nearest.map(|(_, other)| format!("; did you mean {other:?}?")).unwrap_or_default();
    Error::UnknownName(format!("{}: there is no column {name:?}; the columns are {list}{hint}", file.source.name()))
}
