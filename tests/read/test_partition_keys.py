"""Keys of every type, as other writers name their folders, and keys that the files store too."""

import datetime as dt
import pickle
from decimal import Decimal
from uuid import UUID

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import warpquet as wq
from support.oracle import assert_reads_like_pyarrow, folder

NOON = dt.datetime(2024, 1, 1, 12)
KEYS = [
    pa.array([True, False]),
    pa.array([-(2**40), None]),
    pa.array([2**64 - 1], pa.uint64()),
    pa.array([1.0, 1e20, 1e-7, float("-inf")]),
    pa.array([0.1], pa.float32()),
    pa.array([Decimal("0.00000001"), Decimal("-1.5")]),
    pa.array([NOON.date()]),
    pa.array([NOON.time()]),
    pa.array([5], pa.duration("ms")),
    pa.array([NOON], pa.timestamp("ns")),
    pa.array([NOON], pa.timestamp("us", "Asia/Tokyo")),
    pa.array([NOON], pa.timestamp("ms", "+01:00")).dictionary_encode(),
    pa.array(["a b+~*é=/%20", "", "..", "01"]),
    pa.array([b"\xff/"]),
    pa.array([b"ab"], pa.binary(2)),
]


def keys_in(root, kind, engine="cpu"):
    table = wq.read_parquet(root, schema=pa.schema({"v": pa.int64(), "k": kind}), engine=engine).to_arrow()
    return table.sort_by("v")["k"].to_pylist()


@pytest.mark.parametrize("keys", KEYS, ids=lambda keys: str(keys.type))
def test_folders_are_named_and_parsed_as_by_pyarrow(engine, tmp_path, keys):
    table = pa.table({"k": keys, "v": range(len(keys))})
    pq.write_to_dataset(table.set_column(1, "v", [[-1] * len(keys)]), tmp_path, ["k"])
    theirs = set(tmp_path.iterdir())
    wq.write_to_dataset(table, tmp_path, ["k"], existing_data_behavior="delete_matching", engine=engine)
    assert set(tmp_path.iterdir()) == theirs
    assert keys_in(tmp_path, keys.type, engine) == keys.to_pylist()


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("2024-01-01 12%3A00%3A00", pa.timestamp("us", "UTC"), NOON.replace(tzinfo=dt.UTC)),
        ("2024-01-01 12%3A00%3A00.5", pa.timestamp("us"), NOON.replace(microsecond=500_000)),
        ("1.0E10", pa.float64(), 1e10),
        ("-Infinity", pa.float32(), float("-inf")),
        (str(UUID(int=2**127 + 5)), pa.uuid(), UUID(int=2**127 + 5)),
        ("a+b c%3D", pa.string(), "a+b c="),
    ],
)
def test_other_writers_names(tmp_path, text, kind, value):
    assert keys_in(folder(tmp_path, {f"k={text}/0.parquet": {"v": [0]}}), kind) == [value]


def test_polars_and_duckdbs_names(tmp_path):
    for number, keys in enumerate(
        [KEYS[0], KEYS[1], KEYS[6], pa.array([NOON]), pa.array([NOON], pa.timestamp("us", "UTC"))]
    ):
        table = pa.table({"k": keys, "v": range(len(keys))})
        pl.DataFrame(table).write_parquet(tmp_path / f"polars{number}", partition_by="k")
        duckdb.from_arrow(table).write_parquet(str(tmp_path / f"duckdb{number}"), partition_by=["k"])
        for writer in ("polars", "duckdb"):
            assert keys_in(tmp_path / f"{writer}{number}", keys.type) == keys.to_pylist()


def test_delete_matching_finds_the_folders_that_spark_escaped_less(tmp_path):
    folder(tmp_path, {f"_a=x y/k={k}/0.parquet": {"v": [k]} for k in ("é", "other")})
    new = {"_a": ["x y"], "k": ["é"], "v": ["new"]}
    wq.write_to_dataset(new, tmp_path, ["_a", "k"], existing_data_behavior="delete_matching")
    assert wq.read_parquet(tmp_path).to_arrow().to_pydict() == {
        "v": ["new", "other"],
        "_a": ["x y"] * 2,
        "k": ["é", "other"],
    }


def test_a_key_that_does_not_fit_is_an_error(tmp_path):
    with pytest.raises(ValueError, match='partition key "k" cannot become Date32'):
        keys_in(folder(tmp_path, {"k=2024-01-01 12%3A00%3A00/0.parquet": {"v": [0]}}), pa.date32())


def test_an_extension_type_names_no_folder(tmp_path):
    frame = pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M"), "v": range(2)})
    with pytest.raises(wq.UnsupportedError, match="'month'"):
        wq.write_to_dataset(frame, tmp_path, ["month"])


@pytest.mark.parametrize(
    ("partitioning", "paths"),
    [
        (ds.partitioning(pa.schema({"a": "i1", "b": "string"})), ["1/x%20y/f", "2/f"]),
        (ds.partitioning(pa.schema({"a": "i1", "b": "string"}), flavor="filename"), ["1_x_f", "2_y_f"]),
        (ds.partitioning(field_names=["a", "b"]), ["1/x/f", "2/y/f"]),
        (
            ds.HivePartitioning(pa.schema({"a": "string"}), null_fallback="no", segment_encoding="none"),
            ["a=no/f", "a=%20/b=1/f"],
        ),
        (ds.HivePartitioning.discover(infer_dictionary=True), ["a=1/f", "a=x/f"]),
    ],
)
def test_pyarrows_partitionings(tmp_path, partitioning, paths):
    assert_reads_like_pyarrow(folder(tmp_path, {path: {"v": [1]} for path in paths}), "cpu", partitioning=partitioning)


@pytest.mark.parametrize("storing", ["01", "02"])
@pytest.mark.parametrize("options", [{}, {"missing_columns": "insert"}, {"schema": pa.schema({"v": "i8", "k": "str"})}])
def test_a_file_that_does_not_store_the_key_takes_it_from_its_folder(engine, tmp_path, storing, options):
    rows = [{"v": 1, "k": "01"}, {"v": 2, "k": "02"}]
    tables = {row["k"]: pa.Table.from_pylist([row]) for row in rows}
    folder(tmp_path, {f"k={k}/0.parquet": table if k == storing else table.drop("k") for k, table in tables.items()})
    scan = wq.scan_parquet(tmp_path, engine=engine, **options)
    assert scan.read().to_arrow().to_pylist() == rows
    for row in rows:
        part = pickle.loads(pickle.dumps(scan.filter([("k", "==", row["k"])])))
        assert part.read().to_arrow().to_pylist() == [row]


@pytest.mark.parametrize("partitioning", ["hive", ds.partitioning(pa.schema({"k": pa.int64()}), flavor="hive")])
def test_a_stored_key_still_keeps_other_partitions_unopened(engine, tmp_path, partitioning):
    pl.DataFrame({"k": [1, 2], "v": [1, 2]}).write_parquet(tmp_path, partition_by="k")
    (tmp_path / "k=0").mkdir()
    (tmp_path / "k=0/unfinished.parquet").write_bytes(b"PAR1" + bytes(40))
    table = wq.read_parquet(tmp_path, filters=[("k", "==", 2)], partitioning=partitioning, engine=engine)
    assert table.to_arrow().equals(pa.table({"k": [2], "v": [2]}))


def test_a_stored_key_is_compared_as_it_is_stored(tmp_path):
    folder(tmp_path / "texts", {f"k={k}/f": {"k": [k]} for k in ("10", "9", "100")})
    assert wq.read_parquet(tmp_path / "texts", filters=[("k", ">", "10")])["k"].to_arrow().to_pylist() == ["100", "9"]
    folder(tmp_path / "days", {f"k=2024-01-0{day}/f": {"k": [NOON.replace(day=day)]} for day in (1, 2)})
    assert wq.read_parquet(tmp_path / "days", filters=[("k", ">", NOON.replace(hour=6))]).num_rows == 2


def test_folders_that_name_a_part_of_the_stored_key_skip_no_rows(tmp_path):
    times = {"k=2024-01-01/f": {"k": [NOON.replace(day=1, hour=0, minute=0, second=0, microsecond=0)]}}
    folder(tmp_path / "days", times | {"k=2024-01-02/f": {"k": [NOON.replace(day=2)]}})
    assert wq.read_parquet(tmp_path / "days", filters=[("k", ">", NOON.replace(day=2, hour=6))]).num_rows == 1
    for initial, name in ("a", "ann"), ("b", "bob"):
        (path := tmp_path / f"initials/k={initial}").mkdir(parents=True)
        pq.write_table(pa.table({"k": [name]}), path / "f", write_statistics=False)
    assert wq.read_parquet(tmp_path / "initials", filters=[("k", "==", "bob")]).num_rows == 1


@pytest.mark.parametrize(
    ("first", "second", "name", "stray"),
    [
        (1, 2, "2", 1),
        (2.0, 3.0, "3", 3.5),
        (dt.date(2024, 1, 1), dt.date(2024, 2, 1), "2024-02-01", dt.date(2024, 2, 15)),
        ("a", None, "__HIVE_DEFAULT_PARTITION__", ""),
    ],
    ids=str,
)
def test_a_row_that_its_folder_does_not_name_is_found(tmp_path, first, second, name, stray):
    folder(tmp_path, {f"k={first}/f": {"k": [first]}, f"k={name}/f": {"k": [second, stray]}})
    assert wq.read_parquet(tmp_path, filters=[("k", "==", stray)]).num_rows == 1 + (stray == first)


@pytest.mark.parametrize(
    "options", [{}, {"missing_columns": "insert"}, {"row_index_name": "row"}, {"nrows": 2}], ids=str
)
def test_the_schema_of_a_partition_that_is_ruled_out_does_not_matter(engine, tmp_path, options):
    folder(tmp_path, {"day=1/0.parquet": {"a": ["x"], "dropped": [1]}, "day=2/0.parquet": {"a": [2]}})
    table = wq.read_parquet(tmp_path, filters=[("day", "==", 2)], engine=engine, **options)
    assert table.select(["a", "day"]).to_arrow().to_pylist() == [{"a": 2, "day": 2}]


@pytest.mark.parametrize("day", [1, 2, 9])
def test_partitions_without_columns_take_the_schema_of_others(engine, tmp_path, day):
    folder(tmp_path, {"day=1/0": pd.DataFrame(), "day=2/0": {}, "day=2/1": {}, "day=3/0": {"v": [1]}})
    for path in (tmp_path / "day=2").iterdir():
        path.write_bytes(b"")
    table = wq.read_parquet(tmp_path, filters=[("day", "==", day), ("v", ">", 0)], engine=engine)
    assert table.to_arrow().to_pydict() == {"v": [], "day": []}


def test_a_string_key_whose_folders_are_all_null(engine, tmp_path):
    folder(tmp_path, {"k=__HIVE_DEFAULT_PARTITION__/f": {"v": [1, 2, 3]}})
    scan = wq.scan_parquet(tmp_path, schema=pa.schema({"v": pa.int64(), "k": pa.string()}), engine=engine)
    assert [batch.num_rows for batch in scan.batches(2)] == [2, 1]
    assert scan.filter([("v", ">", 2)]).read().to_arrow().to_pydict() == {"v": [3], "k": [None]}


def test_a_key_that_a_file_stores_with_the_null_type(tmp_path):
    folder(tmp_path, {"k=__HIVE_DEFAULT_PARTITION__/f": {"v": [1], "k": [None]}, "k=a/f": {"v": [2]}})
    assert wq.read_parquet(tmp_path).to_arrow().to_pydict() == {"v": [1, 2], "k": [None, "a"]}


@pytest.mark.filterwarnings("error")
def test_a_pandas_index_that_names_the_folders_is_restored(tmp_path):
    for name, kind in ("a", "int32"), ("b", "int64"):
        wq.write_to_dataset(pd.DataFrame({"x": [1]}, pd.Index([name], name="s"), dtype=kind), tmp_path, ["s"])
    assert list(wq.read_parquet(tmp_path).to_pandas().index) == ["a", "b"]
