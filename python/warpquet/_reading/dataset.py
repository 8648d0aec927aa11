"""Opens the files of a scan, and keeps what is needed to narrow it or to open it again in another process."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from warpquet import _native
from warpquet._arguments import whole_number
from warpquet._errors import warn
from warpquet._handover.exports import to_schema
from warpquet._handover.imports import native_table
from warpquet._reading import partitions
from warpquet._reading.options import for_files
from warpquet._table import Table, index_columns

if TYPE_CHECKING:
    from collections.abc import Callable

    import pyarrow

    from warpquet._reading.filters import Filters
    from warpquet._reading.options import ReadOptions
    from warpquet._sources.stores import FolderTest

    # Lists the files, and may skip the folders that the test rules out.
    FileFinder: TypeAlias = Callable[[FolderTest | None], list[_native.File]]


@dataclass(frozen=True)
class Identity:
    """How the files of a Delta or Iceberg table know one of its fields."""

    # A stored field that has an id is matched by this alone.
    id: int | None
    # The names that other stored fields may have. None if the table does not say.
    names: list[str] | None
    # For a struct's fields, a list's element, or a map's entries.
    children: list[Identity]
    # One value, which a field inside a struct has in files that lack it.
    default: pyarrow.Array | None = None


@dataclass(frozen=True)
class FixedSchema:
    """Fields that hold whatever the files say."""

    # By which they are asked for.
    names: list[str]
    schema: pyarrow.Schema
    # Without them, fields are matched by name.
    identities: list[Identity] = field(default_factory=list)


@dataclass(frozen=True)
class FileColumns:
    """Columns that have one value for each file, such as partition keys."""

    table: pyarrow.Table
    # Those whose types were guessed from the names of folders.
    inferred: list[str]
    # Those that hold only for the files that do not store a column of their name.
    fallbacks: list[str]

    @property
    def on_host(self) -> _native.Table:
        return native_table(self.table, "cpu")


@dataclass(frozen=True)
class Dataset:
    """Plain data, and the footers once they are needed."""

    files: list[_native.File]
    options: ReadOptions
    fixed: FixedSchema | None = None
    file_columns: FileColumns | None = None
    row_index_name: str | None = None
    file_paths_name: str | None = None
    inserts_missing: bool = False
    # Files that were ruled out before they were opened.
    num_unopened: int = 0
    # Those of them that a listing has found.
    unopened: list[_native.File] = field(default_factory=list)

    @cached_property
    def native(self) -> _native.Dataset:
        return _native.Dataset(self)

    def opened(
        self,
        find_files: FileFinder,
        partitioning: partitions.Partitioning | None,
        filter: _native.Expression | None,
        needs_all_files: bool,
    ) -> Dataset:
        """With all files or those whose partition keys may pass the filter, and with those keys as columns."""
        if partitioning is None or filter is None or needs_all_files:
            return self._of_files(find_files(None), partitioning, filter, needs_all_files)
        skipped: list[str] = []

        def keeps(folders: list[str]) -> list[bool]:
            kept = _native.folders_that_may_pass(folders, partitioning=partitioning, fixed=self.fixed, filter=filter)
            skipped.extend(folder for folder, is_kept in zip(folders, kept, strict=True) if not is_kept)
            return kept

        opened = self._of_files(find_files(keeps), replace(partitioning, skipped_folders=skipped), filter)
        if skipped and opened.native.needs_all_folders:
            return self._of_files(find_files(None), partitioning, filter)
        return opened

    def _of_files(
        self,
        files: list[_native.File],
        partitioning: partitions.Partitioning | None,
        filter: _native.Expression | None,
        needs_all_files: bool = False,
    ) -> Dataset:
        listed = replace(self, files=files, options=for_files(self.options, files))
        native = _native.Dataset(listed, partitioning=partitioning, filter=filter, needs_all_files=needs_all_files)
        kept = native.kept
        unopened = [files[index] for index in set(range(len(files))).difference(kept)] if len(kept) < len(files) else []
        opened = replace(listed, files=[files[index] for index in kept], num_unopened=len(unopened), unopened=unopened)
        vars(opened)["native"] = native
        return opened

    def with_files(self, indices: list[int], fixed: FixedSchema) -> Dataset:
        """What opens some of the files again. Their keys and paths are settled already."""
        table, inferred, fallbacks = self.native.file_columns(indices)
        return replace(
            self,
            files=[self.files[index] for index in indices],
            fixed=self.fixed if self.fixed and self.fixed.identities else fixed,
            file_columns=FileColumns(Table(table).to_arrow(), inferred, fallbacks) if table.num_columns else None,
            file_paths_name=None,
            num_unopened=0,
            unopened=[],
        )

    def view(
        self, within: _native.Plan, columns: list[str] | None, filter: _native.Expression | None, prunes: bool
    ) -> View:
        return View(self, columns, filter, self.native.plan(within, columns, filter, prunes))


@dataclass(frozen=True)
class View:
    """Some columns and rows of a dataset."""

    dataset: Dataset
    columns: list[str] | None
    filter: _native.Expression | None
    plan: _native.Plan

    def file_indices(self) -> list[int]:
        return list(dict.fromkeys(selection[0] for selection in self.plan.selections()))

    def save(self) -> SavedView:
        """Keeps only the files that are read, so the merged schema has to go along."""
        import pyarrow

        schema = to_schema(self.plan.schema())
        names = self.columns
        if names is not None:
            tested = [] if self.filter is None else self.filter.names
            fields = [*schema, *(to_schema(self.dataset.native.schema(tested)) if tested else [])]
            names = names + tested
            # A filter that is added later may test any column of a given schema.
            if given := self.dataset.fixed:
                known = set(names)
                others = {name: own for name, own in zip(given.names, given.schema, strict=True) if name not in known}
                names, fields = [*names, *others], [*fields, *others.values()]
            schema = pyarrow.schema(fields, schema.metadata)
        positions = {file: position for position, file in enumerate(self.file_indices() or [0])}
        dataset = self.dataset.with_files(list(positions), FixedSchema(names or schema.names, schema))
        row_selections = [(positions[file], *rest) for file, *rest in self.plan.selections()]
        return SavedView(dataset, self.columns, self.filter, row_selections)


@dataclass(frozen=True)
class SavedView:
    dataset: Dataset
    columns: list[str] | None
    filter: _native.Expression | None
    row_selections: list[Any]

    def open(self) -> View:
        # A copy takes the footers, so that this can still be pickled.
        dataset = replace(self.dataset)
        rows = dataset.native.rows(None).with_selections(self.row_selections)
        return dataset.view(rows, self.columns, self.filter, False)


def open_dataset(
    find_files: FileFinder,
    *,
    options: ReadOptions,
    columns: list[str] | None,
    filters: Filters | None,
    row_groups: list[list[int]] | None,
    skip_rows: int | None,
    nrows: int | None,
    schema: pyarrow.Schema | None,
    partitioning: Any,
    missing_columns: str,
    row_index_name: str | None,
    include_file_paths: str | None,
    use_pandas_metadata: bool,
) -> View:
    if missing_columns not in ("raise", "insert"):
        raise ValueError(f'missing_columns must be "raise" or "insert", not {missing_columns!r}')
    first = 0 if skip_rows is None else whole_number(skip_rows, "skip_rows")
    count = None if nrows is None else whole_number(nrows, "nrows")
    filter = None
    if filters is not None:
        from warpquet._reading.filters import parse

        filter = parse(filters)
    if schema is not None:
        import pyarrow

        schema = pyarrow.schema(schema)

    dataset = Dataset(
        files=[],
        options=options,
        fixed=None if schema is None else FixedSchema(schema.names, schema),
        row_index_name=row_index_name,
        file_paths_name=include_file_paths,
        inserts_missing=missing_columns == "insert",
    )
    # Every file counts towards the position of a row, and towards the columns that are inserted.
    counts_rows = row_groups is not None or first > 0 or count is not None or row_index_name is not None
    needs_all_files = counts_rows or (dataset.inserts_missing and schema is None)
    dataset = dataset.opened(find_files, partitions.describe(partitioning), filter, needs_all_files)
    if columns is not None:
        index = index_columns(dataset.native.metadata("pandas")) if use_pandas_metadata else []
        before, after = (
            [name for name in names if name is not None and name not in columns]
            for names in ([row_index_name], [*index, include_file_paths])
        )
        columns = before + columns + after
    rows = dataset.native.rows(row_groups)
    view = dataset.view(rows.slice(first, count) if first or count is not None else rows, columns, filter, True)
    if view.plan.warning:
        warn(view.plan.warning)
    return view
