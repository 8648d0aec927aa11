//! The selected columns as a tree of Arrow fields, and as the Parquet leaves that fill that tree.

use arrow_schema::{DataType, FieldRef, Metadata};
use parquet::basic::Type as Physical;

use crate::cuda::abi::Conversion;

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
pub struct Values {
    pub column: usize,
    pub path: String,
    pub physical: Physical,
    pub stride: u32,
    pub output: Output,
}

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

pub struct Node {
    pub field: FieldRef,
    pub shape: Shape,
    pub depth: u8,
    /// The definition level at which it is not null.
    pub level: u8,
    pub has_validity: bool,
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
    pub slot_levels: Vec<u8>,
    /// The fields of which it is the first leaf, from the outermost to itself. So the layers of all leaves,
    /// in order, are the nodes of the tree in pre-order.
    pub layers: Vec<Layer>,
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

    /// Whether the count of rows says all there is to know.
    pub fn is_only_nulls(&self) -> bool {
        self.output == Output::Null && self.layers.len() == 1 && self.max_repetition == 0
    }
}

pub struct Layout {
    pub columns: Vec<Node>,
    pub leaves: Vec<Leaf>,
    /// Of each column.
    pub leaf_counts: Vec<usize>,
    pub metadata: Metadata,
}

impl Layout {
    /// From this many leaves on, work on the schema is worth handing to other threads.
    pub(super) const WIDE: usize = 2000;

    pub(super) fn new(columns: Vec<Node>, metadata: Metadata) -> Self {
        let mut leaves = Vec::with_capacity(columns.len());
        let (mut layers, mut slot_levels) = (Vec::new(), vec![0]);
        let collect = |column| {
            let before = leaves.len();
            collect_leaves(column, &mut layers, &mut slot_levels, &mut leaves);
            leaves.len() - before
        };
        Self { leaf_counts: columns.iter().map(collect).collect(), columns, leaves, metadata }
    }

    pub fn is_wide(&self) -> bool {
        self.leaves.len() >= Self::WIDE
    }

    /// Whether a file with the other layout can be decoded by this one.
    pub(super) fn reads_like(&self, other: &Self) -> bool {
        let fields = |layout: &Self| {
            let columns = layout.columns.iter();
            columns.map(|column| (column.field.name().clone(), column.field.data_type().clone())).collect::<Vec<_>>()
        };
        let storage = |leaf: &Leaf| {
            let values = (leaf.column, leaf.physical, leaf.stride, leaf.output);
            (values, leaf.max_definition, leaf.slot_levels.clone(), leaf.layers.clone())
        };
        fields(self) == fields(other) && self.leaves.iter().map(storage).eq(other.leaves.iter().map(storage))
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
            slot_levels: slot_levels.clone(),
            layers: std::mem::take(layers),
        }),
        Shape::Struct(ref fields) => fields.iter().for_each(|field| collect_leaves(field, layers, slot_levels, leaves)),
        Shape::List { ref element, slot_level } => {
            slot_levels.push(slot_level);
            collect_leaves(element, layers, slot_levels, leaves);
            slot_levels.pop();
        }
    }
}
