//! What the footers say about the shapes of a scan's columns.

use super::columns::Origin;
use super::read_plan::ReadPlan;
use super::row_selection::RowSelection;
use crate::format::statistics::Statistics;

impl ReadPlan {
    /// For each shown column, its values in each row. It is `None` if the column may have nulls, or if its row groups
    /// do not all have one whole number of values for a row on average.
    pub fn values_per_row(&self) -> Vec<Option<u64>> {
        let filled = self.selections.iter().filter(|selection| !selection.rows.is_empty());
        let agreed = |a: Vec<_>, b: Vec<_>| a.into_iter().zip(b).map(|(a, b)| if a == b { a } else { None }).collect();
        let all = filled.map(|selection| self.values_per_row_of(selection)).reduce(agreed);
        all.unwrap_or_else(|| vec![None; self.columns.num_shown])
    }

    fn values_per_row_of(&self, selection: &RowSelection) -> Vec<Option<u64>> {
        let footer = &self.dataset.files[selection.file].footer;
        let schema_group = self.columns.schema_group(selection.file);
        let mut leaves = &schema_group.projection.leaves[..];
        let leaves: Vec<_> =
            schema_group.projection.leaf_counts.iter().map(|&count| leaves.split_off(..count)).collect();
        let of_file = |index: usize| self.dataset.file_columns[index].indices[selection.file].map(|_| 1);
        let of_stored = |place: usize| {
            let [leaf] = leaves[place]? else { return None };
            // Some writers count no nulls in lists. There, a null list shows in the number of levels.
            let null_count = Statistics::of(footer, selection.row_group, leaf.column).null_count;
            let has_no_nulls =
                leaf.max_definition == 0 || null_count.map_or(leaf.max_repetition > 0, |count| count == 0);
            let num_levels = footer.chunk(selection.row_group, leaf.column).num_levels as u64;
            (has_no_nulls && num_levels.is_multiple_of(selection.rows_in_group))
                .then(|| num_levels / selection.rows_in_group)
        };
        let of_column = |column: usize| match (self.columns.origins[column], schema_group.place(column)) {
            (Origin::RowIndex, _) => Some(1),
            (Origin::File(index), _) => of_file(index),
            (Origin::Stored, Some(place)) => of_stored(place),
            (Origin::Stored, None) => self.columns.fallbacks[column].and_then(of_file),
        };
        (0..self.columns.num_shown).map(of_column).collect()
    }
}
