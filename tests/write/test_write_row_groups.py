"""Where row groups end, and that the bytes do not depend on how the rows arrive."""

import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import warpquet as wq
from support.oracle import mixed_table, random_array
from support.readers import assert_like_pyarrows_file, group_rows, placed, with_pyarrow, write
from warpquet._tuning import tuning

LIMIT = 9000


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(tuning, "row_group_bytes", LIMIT)


def logical_size(value, kind):
    if pa.types.is_dictionary(kind):
        return logical_size(value, kind.value_type)
    if pa.types.is_struct(kind):
        return sum(logical_size(value[field.name], field.type) for field in kind)
    if kind.num_fields:
        return 4 + sum(logical_size(item, kind.value_type) for item in value or [])
    return 4 + len(value or "") if "string" in str(kind) else kind.bit_width // 8


def greedy_groups(sizes):
    groups, used = [], LIMIT
    for size in sizes:
        if used + size > LIMIT:
            groups, used = [*groups, 0], 0
        groups[-1], used = groups[-1] + 1, used + size
    return groups


def written_in_pieces(pieces, schema, engine, **options):
    sink = wq.BufferSink()
    with wq.ParquetWriter(sink, schema, engine=engine, **options) as writer:
        for piece in pieces:
            writer.write(piece)
    return bytes(sink.getvalue())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_groups_end_by_their_logical_size(small_groups, device):
    words = pa.dictionary(pa.int16(), pa.large_string())
    kinds = [pa.int32(), pa.string(), pa.string_view(), words, pa.list_(pa.list_(words)), pa.list_(pa.string_view(), 2)]
    rng = np.random.default_rng(0)
    for kind in [*kinds, pa.large_list(pa.field("item", pa.struct({"a": pa.int16(), "b": pa.string()}), False))]:
        # What lies under a null struct or fixed-size list counts too, and `to_pylist` does not show it.
        column = random_array(rng, kind, 2500, 0 if pa.types.is_fixed_size_list(kind) else 0.2, inner_share=0.2)
        expected = greedy_groups(logical_size(value, kind) for value in column.to_pylist())
        assert len(expected) > 1
        assert group_rows(write(wq.from_arrow({"a": column}, device=device), "cpu")) == expected, kind


def test_a_row_above_the_limit_gets_a_group_of_its_own(small_groups, engine):
    table = pa.table({"a": ["x" * 2 * LIMIT, "", "", "y" * LIMIT, "z" * LIMIT, ""]})
    assert group_rows(write(placed(table, engine), engine)) == [1, 2, 1, 1, 1]
    assert group_rows(written_in_pieces(table.to_batches(1), table.schema, engine)) == [1, 2, 1, 1, 1]
    assert group_rows(write(table, engine, row_group_size=4)) == [4, 2]


def test_a_group_that_starts_within_a_batch_ends_by_its_own_rows(small_groups, little_memory, engine, tmp_path):
    lengths = np.random.default_rng(0).integers(0, 40, 6000)
    table = pa.table({"k": np.arange(6000) % 2, "text": ["x" * length for length in lengths]})
    batches = (placed(table[start : start + 130], engine) for start in range(0, 6000, 130))
    files = wq.write_to_dataset(batches, tmp_path, ["k"], max_rows_per_file=900, engine=engine)
    assert len(files) == 8
    for file in files:
        texts = pq.ParquetFile(file.path).read()["text"].to_pylist()
        assert group_rows(Path(file.path).read_bytes()) == greedy_groups(4 + len(text) for text in texts)


def test_a_default_group_ends_at_a_mebirow():
    assert group_rows(write(pa.table({"a": pa.nulls(2**20 + 5)}), "cpu")) == [2**20, 5]


@pytest.mark.parametrize("options", [{}, {"row_group_size": 250}], ids=str)
def test_the_bytes_do_not_depend_on_the_chunking(small_groups, engine, options):
    table = mixed_table(800)
    table = table.append_column("few", table["name"].dictionary_encode().take(np.arange(800) % 9))
    options = options | {"write_page_index": True, "bloom_filter_options": {"id": {"ndv": 99}}, "max_rows_per_page": 99}
    whole = write(table, engine, **options)
    assert_like_pyarrows_file(whole, table)
    assert len(group_rows(whole)) > 2
    assert write(pa.Table.from_batches(table.to_batches(77)), engine, **options) == whole
    cuts = [0, *range(40), 250, 251, 790, 800]
    pieces = [table[start:end] for start, end in pairwise(cuts)]
    assert written_in_pieces(pieces, table.schema, engine, **options) == whole
    scattered = [
        wq.from_arrow(piece, device=["cpu", "cuda"][at % 2]) for at, piece in enumerate([table[:33], *pieces[34:]])
    ]
    assert written_in_pieces(scattered, table.schema, engine, **options) == whole


def test_the_bytes_do_not_depend_on_the_threads(tmp_path):
    table = mixed_table(30_000)
    (tmp_path / "a").write_bytes(file := write(table, "cpu", row_group_size=7000))
    script = (
        f"import os, warpquet as wq; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]);"
        "wq.write_parquet(wq.read_parquet('a', device='cpu'), 'b', engine='cpu', row_group_size=7000)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "b").read_bytes() == write(wq.read_parquet(file, device="cpu"), "cpu", row_group_size=7000)


@pytest.mark.usefixtures("real_gpu")
@pytest.mark.parametrize("compression", ["snappy", "lz4", "zstd"])
def test_no_race_changes_the_bytes(compression):
    table = placed(pa.concat_tables([mixed_table(50_000)] * 8), "gpu")
    options = {"compression": compression, "write_page_index": True, "bloom_filter_options": {"name": True}}
    assert len({write(table, "gpu", **options) for _ in range(100)}) == 1


def test_data_is_free_again_after_each_write(engine):
    numbers = np.zeros(10, np.int64)

    def refilled():
        for value in range(3):
            numbers[:] = value
            yield pa.table({"a": numbers})

    file = written_in_pieces(refilled(), pa.schema({"a": pa.int64()}), engine)
    assert with_pyarrow(file)["a"].to_pylist() == [0] * 10 + [1] * 10 + [2] * 10


def test_the_schema_decides_widths_and_nullability(engine):
    def table(text, items, code):
        columns = [
            pa.array(["a"], text),
            pa.array([["b", None]], items(text)),
            pa.array(["c"], pa.dictionary(code, text)),
        ]
        return pa.table(columns, ["text", "items", "code"])

    narrow, wide = table(pa.string(), pa.list_, pa.int8()), table(pa.large_string(), pa.large_list, pa.int32())
    schema = pa.schema([field.with_nullable(False) for field in narrow.schema], {"origin": "test"})
    for pieces in ([narrow, wide], [wide, wide]):
        file = written_in_pieces(pieces, schema, engine)
        assert_like_pyarrows_file(file, pa.concat_tables([narrow, narrow]).cast(schema))


def test_batches_may_differ_in_order_in_views_and_where_they_are_all_null(engine):
    rows = {"a": [1, 2], "text": ["ash", None], "tags": [["elm"], []], "point": [{"x": 1}, None]}
    schema = pa.table(rows).schema
    views = schema.set(1, pa.field("text", pa.string_view())).set(2, pa.field("tags", pa.large_list(pa.string_view())))
    nothing = {"a": [None], "text": [None], "tags": [[]], "point": [{"x": None}]}
    pieces = [pa.table(rows).select([3, 1, 0, 2]), pa.table(rows, views), pa.table(nothing), pa.table(nothing)[:0]]
    expected = pa.concat_tables([pa.table(own, schema) for own in (rows, rows, nothing)])
    assert_like_pyarrows_file(written_in_pieces(pieces, schema, engine), expected)


@pytest.mark.parametrize(
    ("codes", "num_categories", "stored"),
    [(pa.int8(), 128, pa.int8()), (pa.int8(), 130, pa.int16()), (pa.uint8(), 256, pa.uint8())],
    ids=str,
)
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_codes_widen_if_the_merged_categories_outgrow_them(engine, codes, num_categories, stored, use_dictionary):
    def table_of(names):
        column = pa.array(names).dictionary_encode().cast(pa.dictionary(codes, pa.string()))
        lists = pa.ListArray.from_arrays(range(len(names) + 1), column)
        return pa.table({"point": [{"x": 1, "y": name} for name in names], "name": column, "names": lists})

    names = [str(number) for number in range(num_categories)]
    pieces = [table_of(names[::2]), table_of(names[1::2])]
    file = written_in_pieces(pieces, pieces[0].schema, engine, use_dictionary=use_dictionary)
    table = pq.read_table(pa.BufferReader(file))
    assert table.to_pylist() == pa.concat_tables(pieces).to_pylist()
    assert table["name"].type.index_type == table["names"].type.value_type.index_type == stored


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_extension_type_with_other_parameters_is_refused(engine, is_nested):
    def table_of(column):
        return pa.table({"a": pa.StructArray.from_arrays([column], ["b"]) if is_nested else column})

    wide, tall = (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones(shape)) for shape in [(1, 2, 3), (1, 3, 2)])
    with wq.ParquetWriter(wq.NullSink(), table_of(wide).schema, engine=engine) as writer:
        writer.write(table_of(wide.storage))
        with pytest.raises(ValueError, match=r'column "a".*\[3,2\].*\[2,3\]'):
            writer.write(table_of(tall))
    with pytest.raises(ValueError, match="the data has"):
        wq.write_parquet(iter([table_of(wide), table_of(tall)]), wq.NullSink(), engine=engine)


def test_other_columns_are_refused_and_the_writer_goes_on(engine):
    sink = wq.BufferSink()
    with wq.ParquetWriter(sink, pa.schema({"a": pa.int64()}), engine=engine) as writer:
        writer.write(pa.table({"a": [1]}))
        for wrong in ({"b": [2]}, {"a": [2.0]}, {"a": [2], "b": [2]}):
            with pytest.raises(ValueError, match="the file's schema"):
                writer.write(pa.table(wrong))
        writer.write(pa.table({"a": [3]}))
        assert writer.metadata is None
    assert with_pyarrow(bytes(sink.getvalue()))["a"].to_pylist() == [1, 3]
    assert writer.close() is writer.metadata
    with pytest.raises(ValueError, match="closed"):
        writer.write(pa.table({"a": [4]}))
