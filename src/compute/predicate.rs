//! Which rows a filter keeps: a tree whose literals have their columns' types. Pruning, the kernels and the host all
//! walk it.
//!
//! A filter has three-valued logic, as in pyarrow and SQL. Typing moves each NOT down into the conditions, which
//! De Morgan's laws allow in that logic too. From then on a null result drops a row exactly as false does.

use std::ops::BitOr;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::DataType;

use super::Pattern;
use crate::cuda::abi::compute::{IS_EQUAL, IS_GREATER, IS_LESS, IS_NULL, IS_UNORDERED, MOST_SLOTS};
use crate::error::Result;

#[derive(Clone)]
pub enum Predicate {
    /// Without parts, it keeps every row.
    All(Vec<Predicate>),
    /// Without parts, it keeps no row.
    Any(Vec<Predicate>),
    Condition(Condition),
    Foreign(ForeignCondition),
}

/// A row passes if its value has one of the relations in `passes` to the right side.
#[derive(Clone)]
pub struct Condition {
    pub column: usize,
    pub against: RightSide,
    pub passes: Relations,
}

/// Literals have the column's type, or for a dictionary that of its values, and are never null. `LargeBinary` stands
/// for every kind of string and binary.
#[derive(Clone)]
pub enum RightSide {
    /// Only validity is read, and every value is `UNORDERED`.
    Nothing,
    /// One literal, which is not NaN. A NaN in the column is `UNORDERED`, and the two zeros are equal.
    Literal(ArrayRef),
    /// At least one literal, in ascending order. Floats follow the total order, so they match by their bits.
    /// A member is `EQUAL`, and any other value is `DIFFERENT`.
    Set(ArrayRef),
    /// A match is `EQUAL`, and any other value is `DIFFERENT`.
    Pattern(Arc<Pattern>),
    /// Another column. Each side is first cast to its type in `types`. Those are alike, or are both of Int64, UInt64
    /// and Float64. A null on either side is `NULL`.
    Column { column: usize, types: [DataType; 2] },
}

/// A set of the ways in which a value can relate to the right side of a condition.
#[derive(Clone, Copy, PartialEq)]
pub struct Relations(pub(super) u32);

impl Relations {
    pub const NONE: Self = Self(0);
    pub const LESS: Self = Self(IS_LESS);
    pub const EQUAL: Self = Self(IS_EQUAL);
    pub const GREATER: Self = Self(IS_GREATER);
    pub const UNORDERED: Self = Self(IS_UNORDERED);
    pub const NULL: Self = Self(IS_NULL);
    pub const ORDERED: Self = Self(IS_LESS | IS_EQUAL | IS_GREATER);
    pub const DIFFERENT: Self = Self(IS_LESS | IS_GREATER | IS_UNORDERED);
    pub const NOT_NULL: Self = Self(IS_LESS | IS_EQUAL | IS_GREATER | IS_UNORDERED);
    pub const ALL: Self = Self(Self::NOT_NULL.0 | IS_NULL);

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn only_if(self, holds: bool) -> Self {
        if holds { self } else { Self::NONE }
    }

    pub fn of(ordering: Option<std::cmp::Ordering>) -> Self {
        use std::cmp::Ordering::*;
        match ordering {
            Some(Less) => Self::LESS,
            Some(Equal) => Self::EQUAL,
            Some(Greater) => Self::GREATER,
            None => Self::UNORDERED,
        }
    }
}

impl BitOr for Relations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A term that another library evaluates, on the host.
pub trait Evaluator: Send + Sync {
    /// The term's value in each row. The batch has the term's own columns, in order.
    fn evaluate(&self, columns: RecordBatch) -> Result<BooleanArray>;

    fn describe(&self) -> String;
}

#[derive(Clone)]
pub struct ForeignCondition {
    pub columns: Vec<usize>,
    pub evaluator: Arc<dyn Evaluator>,
    /// The value of the term with which a row passes.
    pub wanted: bool,
}

impl Predicate {
    pub const ALWAYS: Self = Self::All(Vec::new());
    pub const NEVER: Self = Self::Any(Vec::new());
    /// The most levels of AND and OR. The kernel needs a slot for each, and a few more.
    pub const DEEPEST: usize = MOST_SLOTS as usize - 4;

    /// Merges nested ANDs, and drops what a constant decides.
    pub fn all(parts: Vec<Self>) -> Self {
        let mut merged = Vec::new();
        for part in parts {
            match part {
                Self::All(inner) => merged.extend(inner),
                Self::Any(inner) if inner.is_empty() => return Self::NEVER,
                other => merged.push(other),
            }
        }
        if merged.len() == 1 { merged.remove(0) } else { Self::All(merged) }
    }

    /// Merges nested ORs, and drops what a constant decides.
    pub fn any(parts: Vec<Self>) -> Self {
        let mut merged = Vec::new();
        for part in parts {
            match part {
                Self::Any(inner) => merged.extend(inner),
                Self::All(inner) if inner.is_empty() => return Self::ALWAYS,
                other => merged.push(other),
            }
        }
        if merged.len() == 1 { merged.remove(0) } else { Self::Any(merged) }
    }

    /// The parts that a row must all pass.
    pub fn conjuncts(&self) -> &[Self] {
        match self {
            Self::All(parts) => parts,
            only => std::slice::from_ref(only),
        }
    }

    /// The conditions, native and foreign, from left to right.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    /// The columns that it reads, in ascending order.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns = match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            Self::Condition(Condition { column, against: RightSide::Column { column: other, .. }, .. }) => {
                vec![*column, *other]
            }
            Self::Condition(condition) => vec![condition.column],
            Self::Foreign(foreign) => foreign.columns.clone(),
        };
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// The columns that it reads, and the same tree for a table of only those.
    pub fn over_own_columns(&self) -> (Vec<usize>, Self) {
        let used = self.columns();
        let moved = self.with_columns(|column| used.partition_point(|&other| other < column));
        (used, moved)
    }

    /// The same tree, for columns at other positions.
    pub fn with_columns(&self, position: impl Fn(usize) -> usize) -> Self {
        let mut moved = self.clone();
        for leaf in moved.leaves_mut() {
            match leaf {
                Self::Condition(condition) => {
                    condition.column = position(condition.column);
                    if let RightSide::Column { column, .. } = &mut condition.against {
                        *column = position(*column);
                    }
                }
                Self::Foreign(foreign) => foreign.columns.iter_mut().for_each(|column| *column = position(*column)),
                Self::All(_) | Self::Any(_) => unreachable!("a leaf has no parts"),
            }
        }
        moved
    }

    pub(super) fn leaves_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter_mut().flat_map(Self::leaves_mut).collect(),
            leaf => vec![leaf],
        }
    }
}
