"""Every other test relies on `difference`, so it must see small differences."""

import pyarrow as pa
import pytest
from warpquet._compare import difference

MAP = pa.map_(pa.string(), pa.float64())


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (pa.array([0.0]), pa.array([-0.0])),
        (pa.array([1, None]), pa.array([1, 0])),
        (pa.array([1], pa.int8()), pa.array([1], pa.uint8())),
        (pa.array(["a"], pa.large_string()), pa.array(["a"])),
        (pa.array([[1], [2, 3]]), pa.array([[1, 2], [3]])),
        (pa.array([[], [1]]), pa.array([None, [1]])),
        (pa.array([[1]]), pa.array([[1]], pa.list_(pa.field("item", pa.int64(), False)))),
        (pa.array([{"a": [0.0]}]), pa.array([{"a": [-0.0]}])),
        (pa.array([{"a": 1}]), pa.array([{"b": 1}])),
        (pa.array([[("k", 1)]], MAP), pa.array([[("k", 2)]], MAP)),
        (pa.array(["a", "b"]).dictionary_encode(), pa.array(["b", "a"]).dictionary_encode()),
        (pa.array([1], pa.timestamp("s")), pa.array([1], pa.timestamp("s", "UTC"))),
    ],
)
def test_differences_are_seen(actual, expected):
    assert difference(pa.table({"c": actual}), pa.table({"c": expected})) is not None
    assert difference(pa.table({"c": actual}), pa.table({"c": pa.chunked_array([actual[:1], actual[1:]])})) is None


def test_nan_equals_itself_and_metadata_counts():
    table = pa.table({"c": [float("nan")]})
    assert difference(table, table) is None
    assert "metadata" in difference(table, table.replace_schema_metadata({"k": "v"}))
