"""Drawn schemas and writer options. WARPQUET_EXAMPLES sets how many, and WARPQUET_SEED which."""

import io
import os
from unittest import mock

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import warpquet as wq
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st
from oracle import TILE, assert_reads_like_pyarrow, random_array, written
from test_types import FLAT_TYPES
from warpquet import _read

EXAMPLES = int(os.environ.get("WARPQUET_EXAMPLES", "150"))
ENCODINGS = {
    "BOOLEAN": ["RLE"],
    "INT32": ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "INT64": ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "FLOAT": ["BYTE_STREAM_SPLIT"],
    "DOUBLE": ["BYTE_STREAM_SPLIT"],
    "BYTE_ARRAY": ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"],
    "FIXED_LEN_BYTE_ARRAY": ["DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"],
}
COMMON_TYPES = [*map(pa.type_for_alias, ["bool", "i1", "i4", "i8", "u8", "f4", "f8", "string", "binary", "date32"])]


def drawn(examples):
    """Shrinking would take minutes on the simulator."""
    options = settings(
        max_examples=examples, phases=[Phase.generate], deadline=None, suppress_health_check=list(HealthCheck)
    )
    return lambda test: seed(int(os.environ.get("WARPQUET_SEED", "0")))(options(test))


def fields(kinds, name):
    return st.builds(lambda kind, nullable: pa.field(name, kind, nullable or kind == pa.null()), kinds, st.booleans())


def nest(kinds):
    return st.one_of(
        fields(kinds, "element").map(pa.list_),
        fields(kinds, "element").map(pa.large_list),
        st.tuples(fields(kinds, "a"), fields(kinds, "b")).map(pa.struct),
        st.builds(pa.map_, st.sampled_from([pa.string(), pa.int16()]), kinds),
    )


def near(boundaries):
    return st.builds(int.__add__, st.sampled_from(boundaries), st.integers(-1, 1))


@st.composite
def tables(draw, leaves):
    kinds = st.recursive(st.sampled_from(leaves), nest, max_leaves=4)
    schema = pa.schema([draw(fields(kinds, name)) for name in "xyz"[: draw(st.integers(1, 3))]])
    rows = draw(near([1, 8, 32, 128, 512, TILE, 2 * TILE, 4 * TILE]) | st.integers(0, 5000))
    rng, share = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from([0, 0.01, 0.5, 0.99, 1]))
    distinct = draw(st.sampled_from([None, 1, 3, 300]))
    return pa.table([random_array(rng, f.type, rows, share * f.nullable, distinct, share) for f in schema], schema)


def check(file, wave_bytes):
    wq.release_memory(pinned=False)
    with mock.patch.object(_read, "WAVE_BYTES", wave_bytes):
        for engine in ("gpu", "cpu"):
            assert_reads_like_pyarrow(file, engine)


wave_sizes = st.sampled_from([None, 4000, 30_000])


@drawn(EXAMPLES)
@given(tables(FLAT_TYPES), wave_sizes, st.data())
def test_files_from_pyarrow(table, wave_bytes, data):
    options = {
        "compression": data.draw(st.sampled_from(["none", "snappy", "zstd", "lz4", "gzip", "brotli"])),
        "data_page_version": data.draw(st.sampled_from(["1.0", "2.0"])),
        "max_rows_per_page": data.draw(near([128, TILE, 2 * TILE, 10**6])),
        "row_group_size": data.draw(near([700, TILE, 10**6])),
        "dictionary_pagesize_limit": data.draw(st.sampled_from([200, 10**6])),
        "store_decimal_as_integer": data.draw(st.booleans()),
        "write_page_checksum": data.draw(st.booleans()),
    }
    if data.draw(st.booleans()):
        columns = pq.read_metadata(io.BytesIO(written(table[:0], **options))).schema
        choices = {column.path: ["PLAIN", *ENCODINGS[column.physical_type]] for column in columns}
        encodings = {path: data.draw(st.sampled_from(names)) for path, names in choices.items()}
        options |= {"use_dictionary": False, "column_encoding": encodings}
    try:
        file = written(table, **options)
        pq.read_table(pa.BufferReader(file))
    except (pa.ArrowException, OSError):
        assume(False)
    check(file, wave_bytes)


@drawn(EXAMPLES // 4)
@given(tables(COMMON_TYPES), wave_sizes, st.sampled_from(["uncompressed", "snappy", "zstd", "lz4", "gzip"]))
def test_files_from_polars(table, wave_bytes, codec):
    sink = io.BytesIO()
    try:
        polars.DataFrame(table).write_parquet(sink, compression=codec, data_page_size=3000, row_group_size=1500)
    except polars.exceptions.ComputeError:
        assume(False)
    check(sink.getvalue(), wave_bytes)


@drawn(EXAMPLES // 4)
@given(
    tables(COMMON_TYPES), wave_sizes, st.sampled_from(["snappy", "zstd", "lz4", "gzip"]), st.sampled_from(["v1", "v2"])
)
def test_files_from_duckdb(tmp_path_factory, table, wave_bytes, codec, version):
    path = tmp_path_factory.getbasetemp() / "duckdb.parquet"
    try:
        with duckdb.connect(config={"threads": 1}) as connection:
            connection.register("source", table)
            connection.execute(f"COPY source TO ? (COMPRESSION {codec}, PARQUET_VERSION {version})", [str(path)])
        pq.read_table(path)
    except (duckdb.Error, OSError):
        assume(False)
    check(path, wave_bytes)
