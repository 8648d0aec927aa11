//! The selected columns as a tree of Arrow fields, and as the Parquet leaves that fill that tree.

use std::mem::take;

use arrow_schema::{DataType, Field, FieldRef, Metadata};
use parquet::basic::Type as Physical;
use smallvec::SmallVec;

use crate::runtime::threads;
use crate::table::{child_fields, with_child_fields};

/// How a stored value becomes a fixed-width Arrow value. `Output::Fixed` holds the parameter.
#[derive(Clone, Copy, PartialEq)]
pub enum Conversion {
    /// The value's first bytes are copied as they are.
    Copy,
    /// A little-endian integer of `parameter` bytes is made wider.
    SignExtend,
    /// A big-endian integer of any length is reversed, and made as wide as the output.
    BigEndian,
    /// An INT96 timestamp is counted in units of so many nanoseconds as the low half of `parameter` says.
    Int96,
}

/// Set in the parameter of `Conversion::Int96` if a value that falls between two units is an error.
pub const INT96_IS_EXACT: u64 = 1 << 32;

/// What a leaf's values become.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Null,
    Boolean,
    Fixed { conversion: Conversion, width: u32, parameter: u64 },
    Strings { offset_bytes: u32 },
    Views,
    Dictionary,
}

/// What the levels say about one field.
#[derive(Clone, Copy, PartialEq)]
pub struct Layer {
    /// The number of lists around it.
    pub depth: u8,
    /// The least definition level at which it is not null, if it can be.
    pub valid_level: Option<u8>,
    /// For a list, the bytes of an offset in its type.
    pub offset_bytes: Option<u32>,
}

/// A leaf's values, as they are stored and as they come out.
#[derive(Clone)]
pub struct Values {
    pub column: usize,
    pub path: String,
    pub physical: Physical,
    pub stride: u32,
    pub output: Output,
}

#[derive(Clone)]
pub enum Shape {
    Leaf(Values),
    /// A struct without leaves, of which the file stores nothing. Its fields are absent too.
    Absent,
    Struct(Vec<Node>),
    /// Any kind of list, or a map. An element exists from `slot_level` up.
    List {
        element: Box<Node>,
        slot_level: u8,
    },
}

#[derive(Clone)]
pub struct Node {
    pub field: FieldRef,
    pub shape: Shape,
    pub depth: u8,
    /// The definition level at which it is not null.
    pub level: u8,
    pub has_validity: bool,
}

impl Node {
    pub fn num_leaves(&self) -> usize {
        match &self.shape {
            Shape::Leaf(_) => 1,
            Shape::Absent => 0,
            Shape::Struct(fields) => fields.iter().map(Self::num_leaves).sum(),
            Shape::List { element, .. } => element.num_leaves(),
        }
    }

    /// Its levels also tell where this node is null.
    pub fn first_leaf(&self) -> Option<&Self> {
        match &self.shape {
            Shape::Leaf(_) => Some(self),
            Shape::Absent => None,
            Shape::Struct(fields) => fields.iter().find_map(Self::first_leaf),
            Shape::List { element, .. } => element.first_leaf(),
        }
    }

    /// For a node with one leaf whose lists all have a fixed size: the levels of a row in which no list is null.
    pub fn fixed_levels_per_row(&self) -> Option<u64> {
        match (&self.shape, self.field.data_type()) {
            (Shape::Struct(fields), _) => fields.first()?.fixed_levels_per_row(),
            (Shape::List { element, .. }, &DataType::FixedSizeList(_, size @ 1..)) => {
                element.fixed_levels_per_row()?.checked_mul(size as u64)
            }
            (Shape::List { .. }, _) => None,
            (Shape::Leaf(_) | Shape::Absent, _) => Some(1),
        }
    }

    pub fn has_fixed_size_lists(&self) -> bool {
        match &self.shape {
            Shape::Leaf(_) | Shape::Absent => false,
            Shape::Struct(fields) => fields.iter().any(Self::has_fixed_size_lists),
            Shape::List { element, .. } => {
                matches!(self.field.data_type(), DataType::FixedSizeList(..)) || element.has_fixed_size_lists()
            }
        }
    }

    fn has_absent_part(&self) -> bool {
        match &self.shape {
            Shape::Leaf(_) => false,
            Shape::Absent => true,
            Shape::Struct(fields) => fields.iter().any(Self::has_absent_part),
            Shape::List { element, .. } => element.has_absent_part(),
        }
    }

    /// One copy of the node for each of its leaves, with all other leaves cut away. A map becomes a list.
    fn by_leaf(&self) -> Vec<Self> {
        let around = |data_type, shape| Self {
            field: Field::new(self.field.name(), data_type, self.field.is_nullable()).into(),
            shape,
            ..*self
        };
        match &self.shape {
            Shape::Leaf(_) | Shape::Absent => vec![self.clone()],
            Shape::Struct(fields) => {
                let wrap =
                    |only: Self| around(DataType::Struct([only.field.clone()].into()), Shape::Struct(vec![only]));
                fields.iter().flat_map(Self::by_leaf).map(wrap).collect()
            }
            &Shape::List { ref element, slot_level } => {
                let wrap = |element: Self| {
                    let data_type = match self.field.data_type() {
                        DataType::Map(..) => DataType::List(element.field.clone()),
                        list => with_child_fields(list, [element.field.clone()].into_iter()),
                    };
                    around(data_type, Shape::List { element: element.into(), slot_level })
                };
                element.by_leaf().into_iter().map(wrap).collect()
            }
        }
    }
}

pub struct Leaf {
    /// Its index among the file's leaves.
    pub column: usize,
    pub path: String,
    pub physical: Physical,
    /// The bytes of a PLAIN value, or 0 for booleans and byte arrays.
    pub stride: u32,
    pub field: FieldRef,
    pub output: Output,
    pub max_repetition: u8,
    pub max_definition: u8,
    /// For each depth, the least definition level that has a slot there.
    pub slot_levels: SmallVec<[u8; 8]>,
    /// The fields of which it is the first leaf, from the outermost to itself. So the layers of all leaves,
    /// in order, are the nodes of the tree in pre-order.
    pub layers: SmallVec<[Layer; 1]>,
}

impl Leaf {
    pub fn least_value_bits(&self) -> u64 {
        match self.physical {
            Physical::BOOLEAN => 1,
            Physical::BYTE_ARRAY => 32,
            _ => 8 * u64::from(self.stride),
        }
    }

    /// The index type of a dictionary column.
    pub fn index_type(&self) -> &DataType {
        let DataType::Dictionary(index, _) = self.field.data_type() else { unreachable!("not a dictionary column") };
        index
    }

    /// Whether it has the null type and tells nothing of a struct or a list, so that no page needs to be decoded.
    pub fn is_only_nulls(&self) -> bool {
        self.output == Output::Null && self.layers.len() == 1 && self.max_repetition == 0
    }
}

pub struct Projection {
    pub columns: Vec<Node>,
    pub leaves: Vec<Leaf>,
    /// The number of leaves of each column.
    pub leaf_counts: Vec<usize>,
    pub metadata: Metadata,
}

impl Projection {
    /// From this many leaves on, work on the schema is worth handing to other threads.
    pub const WIDE: usize = 2000;

    pub fn new(columns: Vec<Node>, metadata: Metadata) -> Self {
        let collect = |columns: &[Node]| {
            let (mut leaves, mut layers, mut slot_levels) = (Vec::with_capacity(columns.len()), Vec::new(), vec![0]);
            let count_leaves = |column| {
                let before = leaves.len();
                collect_leaves(column, &mut layers, &mut slot_levels, &mut leaves);
                leaves.len() - before
            };
            let leaf_counts: Vec<_> = columns.iter().map(count_leaves).collect();
            Ok((leaves, leaf_counts))
        };
        let shares = threads::map(columns.chunks(Self::WIDE / 4).collect(), columns.len() >= Self::WIDE, collect);
        let mut shares = shares.expect("no share fails").into_iter();
        let (mut leaves, mut leaf_counts) = shares.next().unwrap_or_default();
        leaves.reserve(columns.len().saturating_sub(leaves.len()));
        for (mut more_leaves, mut more_counts) in shares {
            leaves.append(&mut more_leaves);
            leaf_counts.append(&mut more_counts);
        }
        Self { columns, leaves, leaf_counts, metadata }
    }

    /// Of a leaf at any depth. It serves to open the leaf's chunks, and not to assemble rows.
    pub fn of_leaf(leaf: &Node) -> Self {
        Self::new(vec![leaf.clone()], Metadata::default())
    }

    /// A struct without leaves has no column chunk that could stand for it.
    pub fn can_split_by_leaf(&self) -> bool {
        !self.columns.iter().any(Node::has_absent_part)
    }

    /// The same leaves, each as a column of its own.
    pub fn by_leaf(&self) -> Self {
        Self::new(self.columns.iter().flat_map(Node::by_leaf).collect(), Metadata::default())
    }

    pub fn is_wide(&self) -> bool {
        self.leaves.len() >= Self::WIDE
    }

    /// Whether a file with the other projection can be decoded by this one.
    pub fn reads_like(&self, other: &Self) -> bool {
        let has_same_fields = self.columns.len() == other.columns.len()
            && self.columns.iter().zip(&other.columns).all(|(own, other)| is_same_field(&own.field, &other.field));
        let storage = |leaf: &Leaf| {
            let values = (leaf.column, leaf.physical, leaf.stride, leaf.output);
            (values, leaf.max_definition, leaf.slot_levels.clone(), leaf.layers.clone())
        };
        has_same_fields && self.leaves.iter().map(storage).eq(other.leaves.iter().map(storage))
    }
}

/// arrow-rs does not compare whether a dictionary is ordered.
pub fn is_same_field(a: &FieldRef, b: &FieldRef) -> bool {
    a == b && has_same_orders(a, b)
}

fn has_same_orders(a: &FieldRef, b: &FieldRef) -> bool {
    let children = || child_fields(a.data_type()).into_iter().zip(child_fields(b.data_type()));
    a.dict_is_ordered() == b.dict_is_ordered()
        && (!a.data_type().is_nested() || children().all(|(a, b)| has_same_orders(&a, &b)))
}

impl Drop for Projection {
    fn drop(&mut self) {
        if self.leaves.len() >= Self::WIDE / 4 {
            threads::drop_later((take(&mut self.columns), take(&mut self.leaves)));
        }
    }
}

fn collect_leaves(node: &Node, layers: &mut Vec<Layer>, slot_levels: &mut Vec<u8>, leaves: &mut Vec<Leaf>) {
    let offset_bytes = match (&node.shape, node.field.data_type()) {
        (_, DataType::LargeList(_) | DataType::LargeListView(_)) => Some(8),
        (Shape::List { .. }, _) => Some(4),
        _ => None,
    };
    let has_validity = node.has_validity && *node.field.data_type() != DataType::Null;
    layers.push(Layer { depth: node.depth, valid_level: has_validity.then_some(node.level), offset_bytes });
    match node.shape {
        Shape::Absent => drop(layers.pop()),
        Shape::Leaf(Values { column, ref path, physical, stride, output }) => leaves.push(Leaf {
            column,
            path: path.clone(),
            physical,
            stride,
            field: node.field.clone(),
            output,
            max_repetition: node.depth,
            max_definition: node.level,
            slot_levels: slot_levels[..].into(),
            layers: layers.drain(..).collect(),
        }),
        Shape::Struct(ref fields) => fields.iter().for_each(|field| collect_leaves(field, layers, slot_levels, leaves)),
        Shape::List { ref element, slot_level } => {
            slot_levels.push(slot_level);
            collect_leaves(element, layers, slot_levels, leaves);
            slot_levels.pop();
        }
    }
}
